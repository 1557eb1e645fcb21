"""An iteration of PPO with an LSTM in ViZDoom, with the sizes of Stooke et al.'s Table 3, on two cores.

The baseline is sb3-contrib's RecurrentPPO with the same networks, and the faster of its two vector environments.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sb3_contrib import RecurrentPPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch import Tensor, nn

from atari_pb.models.backbones import feature_shape, seeded_backbone
from atari_pb.scenarios.ppo.trainer import PPOTrainer
from atari_pb.specs.site import Compute
from atari_pb.study.atc.first_person import atc_first_person
from atari_pb.suites import make_env
from atari_pb.suites.first_person.tasks import OBSERVATIONS
from atari_pb.training.workspace import Workspace
from benchmarks.inputs import paper_settings
from benchmarks.measuring import cores, side_by_side
from benchmarks.table import Row

TASK, CORES = "vizdoom_defend_the_center", 2


class _Trunk(BaseFeaturesExtractor):
    def __init__(self, space: Any, width: int) -> None:
        super().__init__(space, width)
        backbone = seeded_backbone("dmlab_cnn", OBSERVATIONS, 0)
        inputs = math.prod(feature_shape(backbone, OBSERVATIONS))
        self.layers = nn.Sequential(backbone, nn.Flatten(), nn.Linear(inputs, width), nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


def _peer(vector: Callable[..., Any], spec: Any) -> Any:
    ppo, width = spec.training, spec.model.latent
    return RecurrentPPO(
        "CnnLstmPolicy",
        vector([partial(make_env, spec.emulator)] * ppo.environments),
        n_steps=ppo.rollout,
        batch_size=ppo.iteration_steps // ppo.minibatches,
        n_epochs=ppo.epochs,
        policy_kwargs={
            "features_extractor_class": _Trunk,
            "features_extractor_kwargs": {"width": width},
            "lstm_hidden_size": width,
            "shared_lstm": True,
            "enable_critic_lstm": False,
            "net_arch": [],
            "ortho_init": False,  # it fails on weights with their channels last
        },
        device="cpu",
        seed=0,
    )


def measure() -> Iterator[Row]:
    own = {"tasks": [TASK], "arms": ["ppo"], "frozen_tasks": [], "overrides": {"online_ppo": {"stagger": 100}}}
    spec: Any = atc_first_person(paper_settings(atc_first_person=own)).runs[0].job.spec
    steps, backbone = spec.training.iteration_steps, seeded_backbone(spec.model.backbone, OBSERVATIONS, 0)
    with cores(CORES):
        peers = [_peer(kind, spec) for kind in (partial(SubprocVecEnv, start_method="fork"), DummyVecEnv)]
        trainer = PPOTrainer(spec, backbone, Workspace(Compute(device="cpu"), cores=CORES))
        with trainer.running():
            works = (partial(peer.learn, steps, reset_num_timesteps=False) for peer in peers)
            ours, *others = side_by_side(trainer.step, *works, rounds=3)
        for peer in peers:
            peer.env.close()
    rates = [f"{steps / taken:,.0f} steps/s" for taken in (ours, min(others))]
    yield Row("recurrent PPO, two cores", rates[0], rates[1], min(others) / ours)
