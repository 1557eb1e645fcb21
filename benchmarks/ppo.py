"""An iteration of PPO in Seaquest, with the network and settings of Stooke et al.'s Table 2, on two cores.

The baseline is Stable-Baselines3's PPO, with the faster of its two vector environments.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ale_py
import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.ppo.trainer import PPOTrainer
from atari_pb.specs.site import Compute
from atari_pb.study.atc.atari import atc_study
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.training.workspace import Workspace
from benchmarks.inputs import paper_settings
from benchmarks.measuring import cores, side_by_side
from benchmarks.table import Row

GAME, CORES = "Seaquest", 2


def their_env() -> gymnasium.Env[Any, Any]:
    gymnasium.register_envs(ale_py)
    env = gymnasium.make(f"ALE/{GAME}-v5", frameskip=1, repeat_action_probability=0.25)
    return AtariWrapper(env, terminal_on_life_loss=False)


def their_iteration(vector: Callable[..., Any], ppo: Any) -> tuple[Callable[[], object], Any]:
    envs = VecFrameStack(vector([their_env] * ppo.environments), 4)
    model = PPO(
        "CnnPolicy",
        envs,
        learning_rate=ppo.lr,
        n_steps=ppo.rollout,
        batch_size=ppo.iteration_steps // ppo.minibatches,
        n_epochs=ppo.epochs,
        gamma=ppo.gamma,
        gae_lambda=ppo.gae_lambda,
        clip_range=ppo.ratio_clip,
        normalize_advantage=False,
        ent_coef=ppo.entropy_weight,
        vf_coef=ppo.value_weight / 2,
        max_grad_norm=ppo.clip or 1e9,
        device="cpu",
        seed=0,
    )
    return partial(model.learn, ppo.iteration_steps, reset_num_timesteps=False), model


def measure() -> Iterator[Row]:
    shipped = paper_settings(atc_study={"games": [GAME], "arms": ["ppo"], "objectives": []})
    spec: Any = atc_study(shipped).runs[0].job.spec
    ppo = spec.training
    backbone = seeded_backbone(spec.model.backbone, OBSERVATIONS, 0)
    trainer = PPOTrainer(spec, backbone, Workspace(Compute(device="cpu"), cores=CORES))
    with cores(CORES), trainer.running():
        peers = [their_iteration(kind, ppo) for kind in (DummyVecEnv, partial(SubprocVecEnv, start_method="fork"))]
        sizes = [
            sum(w.numel() for part in parts for w in part.parameters())
            for parts in ([backbone, trainer.agent.head], [peers[0][1].policy])
        ]
        assert sizes[0] == sizes[1]

        ours, *others = side_by_side(trainer.step, *(work for work, _ in peers), rounds=3)
        for _, model in peers:
            model.env.close()
    rates = [f"{ppo.iteration_steps / taken:,.0f} steps/s" for taken in (ours, min(others))]
    yield Row("PPO, two cores", rates[0], rates[1], min(others) / ours)
