"""Playing episodes and keeping their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from atari_pb.progress import Progress, log
from atari_pb.seeding import derive_seed, stream
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.vector_env import VectorEnv

Policy = Callable[[np.ndarray, Sequence[AtariEnv]], Sequence[int]]
"""From the stacks of the unfinished episodes, and their environments, to one action each."""


@dataclass
class Episode:
    seed: int
    score: float = 0.0
    cut_off: bool = False
    actions: list[int] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        return {"seed": self.seed, "score": self.score, "length": len(self.actions), "cut_off": self.cut_off}


def episode_seeds(emulator: EmulatorSpec, run: object, episodes: int) -> list[int]:
    """Seeds of one run's own. Methods share them, so that they meet the same luck."""
    return [derive_seed("play", emulator.game, emulator.mode, run, number) for number in range(episodes)]


def play(
    policy: Policy, emulator: EmulatorSpec, settings: Play, run: object, roms: Path | None = None, processes: int = 1
) -> list[Episode]:
    """Play all episodes side by side, so that the policy sees a batch. A finished episode costs nothing more.

    A policy that reads an environment's console needs `processes` to be 1.
    """
    episodes = [Episode(seed) for seed in episode_seeds(emulator, run, settings.episodes)]
    envs = [AtariEnv.from_spec(emulator, roms) for _ in episodes]
    rngs, allowed = [stream("epsilon", episode.seed) for episode in episodes], envs[0].actions
    running = list(range(len(episodes)))
    progress = Progress("steps played", emulator.max_steps)
    steps = 0
    with VectorEnv(envs, processes) as vector_env:
        vector_env.reset({number: episode.seed for number, episode in enumerate(episodes)})
        while running:
            chosen = policy(vector_env.stacks[running], [envs[number] for number in running])
            actions = {
                number: allowed[rngs[number].integers(len(allowed))]
                if rngs[number].random() < settings.epsilon
                else int(action)
                for number, action in zip(running, chosen, strict=True)
            }
            for number, outcome in vector_env.step(actions).items():
                episode = episodes[number]
                episode.score += outcome.reward
                episode.cut_off = outcome.cut_off
                episode.actions.append(actions[number])
                if outcome.ended or outcome.cut_off:
                    running.remove(number)
            steps += 1
            progress.update(steps, running=len(running))
    log(f"mean score {mean_score(episodes):.2f} over {len(episodes)} episodes")
    return episodes


def mean_score(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode.score for episode in episodes]))
