"""Playing episodes and keeping their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from atari_pb.progress import Progress, log
from atari_pb.seeding import derive_seed, stream
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.suites import suite_of
from atari_pb.suites.recording import random_action
from atari_pb.suites.vector_env import VectorEnv


class Policy(Protocol):
    def __call__(
        self,
        stacks: np.ndarray,
        episodes: np.ndarray,
        last_actions: np.ndarray | None,
        last_rewards: np.ndarray | None,
        /,
    ) -> ArrayLike:
        """An action for each unfinished episode.

        `episodes` has their numbers, so that a recurrent policy can keep a state for each. `last_actions` are those
        that were executed, which exploration may have changed. Both of the last are None at the first step.
        """


@dataclass
class Episode:
    seed: int
    score: float = 0.0
    cut_off: bool = False
    """Whether it was truncated. Runs and resume state store it under this name."""
    actions: list[Any] = field(default_factory=list)

    def summary(self) -> dict[str, float]:
        return {"seed": self.seed, "score": self.score, "length": len(self.actions), "cut_off": self.cut_off}


def episode_seeds(emulator: EmulatorSpec, run: object, episodes: int) -> list[int]:
    """Seeds of one run's own. Methods share them, so that they meet the same luck."""
    return [derive_seed("play", emulator.game, emulator.mode, run, number) for number in range(episodes)]


class Evaluator:
    """Plays all episodes side by side, so that the policy sees a batch. A finished episode costs nothing more.

    A policy that looks into `envs` needs `processes` to be 1.
    """

    def __init__(
        self, emulator: EmulatorSpec, settings: Play, run: object, roms: Path | None = None, processes: int = 1
    ) -> None:
        self._seeds = episode_seeds(emulator, run, settings.episodes)
        self.envs = [suite_of(emulator.game).make_scoring_env(emulator, roms) for _ in self._seeds]
        self._epsilon, self._max_steps, self._processes = settings.epsilon, emulator.max_steps, processes
        if not suite_of(emulator.game).survives_fork:
            self._processes = 1

    def play(self, policy: Policy, epsilon: float | None = None) -> list[Episode]:
        epsilon, space = self._epsilon if epsilon is None else epsilon, self.envs[0].action_space
        episodes, rngs = [Episode(seed) for seed in self._seeds], [stream("epsilon", seed) for seed in self._seeds]
        running, last_actions, last_rewards = list(range(len(episodes))), None, None
        progress = Progress("steps played", self._max_steps)
        with VectorEnv(self.envs, self._processes) as envs:
            envs.reset(dict(enumerate(self._seeds)))
            while running:
                chosen = np.asarray(policy(envs.stacks[running], np.array(running), last_actions, last_rewards))
                actions = {
                    number: random_action(space, rngs[number]) if rngs[number].random() < epsilon else action
                    for number, action in zip(running, chosen.tolist() if chosen.ndim == 1 else chosen, strict=True)
                }
                outcomes = envs.step(actions)
                for number, outcome in outcomes.items():
                    episodes[number].score += outcome.reward
                    episodes[number].cut_off = outcome.truncated
                    episodes[number].actions.append(np.asarray(actions[number]).tolist())
                running = [
                    number for number in running if not (outcomes[number].terminated or outcomes[number].truncated)
                ]
                last_actions = np.array([actions[number] for number in running])
                last_rewards = np.array([outcomes[number].reward for number in running], np.float32)
                progress.update(len(episodes[number].actions), running=len(running))
        log(f"mean score {mean_score(episodes):.2f} over {len(episodes)} episodes")
        return episodes


def mean_score(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode.score for episode in episodes]))
