"""Whether SAC learns as well as Stable-Baselines3's, from a cart-pole's state in place of its pixels.

Both train in `cartpole_swingup` for 12,000 steps, with 64 hidden units and batch 128. Each seed's score is the mean
return of its last ten training episodes.
"""

from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.monitor import Monitor
from torch import Tensor, nn

from atari_pb.scenarios.loop import train
from atari_pb.scenarios.sac import SACSpec, trainer
from atari_pb.specs.site import Compute
from atari_pb.study.atc.control import atc_control
from atari_pb.suites.control import SUITE
from atari_pb.suites.control.tasks import TASKS
from atari_pb.training.workspace import Workspace
from benchmarks.inputs import paper_settings
from benchmarks.measuring import cores
from benchmarks.table import Row

_TASK, _STATE = TASKS["cartpole_swingup"], 5
_STEPS, _WARM_UP, _HIDDEN, _BATCH, _LAST_EPISODES = 12_000, 500, 64, 128, 10


class _States(gymnasium.Env[np.ndarray, np.ndarray]):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (_STATE,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, scale: float = 1) -> None:
        SUITE.require_engine(_TASK.name)
        from dm_control import suite

        self._env, self._scale = suite.load(_TASK.domain, _TASK.goal), scale

    def _state(self, outcome: Any) -> np.ndarray:
        return self._scale * np.concatenate(list(outcome.observation.values()), dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self._env.task.random.seed(seed % 2**32)
        return self._state(self._env.reset()), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcomes = [self._env.step(action) for _ in range(_TASK.repeat)]
        return self._state(outcomes[-1]), sum(each.reward for each in outcomes), False, outcomes[-1].last(), {}


class _AsFeatures(nn.Module):
    def forward(self, states: Tensor) -> Tensor:
        return states.flatten(1)[:, :_STATE, None, None]  # the agent measures its backbone on an image


def _our_scores(seed: int) -> list[float]:
    own = {"tasks": [_TASK.name], "arms": ["rad_sac"], "objectives": [], "multi_task": None}
    spec = atc_control(paper_settings(atc_control=own)).runs[0].job.spec
    assert isinstance(spec, SACSpec)
    sizes = {"steps": _STEPS, "learning_starts": _WARM_UP, "hidden": _HIDDEN, "batch_size": _BATCH}
    as_the_peer = {"actor_every": 1, "keep_rate": 0.995, "encoder_keep_rate": 0.995, "temperature_lr": 1e-3, "lr": 1e-3}
    on_states = {"stored_latents": True, "latent_shift": 0, "evaluation_episodes": 0}
    training = spec.training.model_copy(update=sizes | as_the_peer | on_states)
    spec = spec.model_copy(update={"seed": seed, "frozen": True, "training": training})
    with patch.object(trainer, "make_env", return_value=_States(scale=255)):  # the agent divides by that
        curve = train(trainer.SACTrainer(spec, _AsFeatures(), Workspace(Compute(device="cpu"))))
    return [score for _, score in curve]


def _peers_scores(seed: int) -> list[float]:
    env: Any = Monitor(_States())
    options = {"batch_size": _BATCH, "ent_coef": "auto_0.1", "policy_kwargs": {"net_arch": [_HIDDEN] * 2}}
    SAC("MlpPolicy", env, 1e-3, _STEPS, _WARM_UP, seed=seed, device="cpu", **options).learn(_STEPS)
    return list(env.get_episode_rewards())


def measure() -> Iterator[Row]:
    with cores(1):
        ours, theirs = (
            np.array([np.mean(scores(seed)[-_LAST_EPISODES:]) for seed in range(3)])
            for scores in (_our_scores, _peers_scores)
        )
    shown = (", ".join(f"{score:.0f}" for score in each) for each in (ours, theirs))
    yield Row("SAC returns, cart-pole states", next(shown), next(shown), ours.mean() / theirs.mean())
