"""Playing episodes and keeping their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from atari_pb.emulator.environment import AtariEnv
from atari_pb.progress import Progress, log
from atari_pb.seeding import derive_seed, stream
from atari_pb.study.protocol import Play
from atari_pb.study.specs import EmulatorSpec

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
    policy: Policy, emulator: EmulatorSpec, settings: Play, run: object, roms: Path | None = None
) -> list[Episode]:
    """Play all episodes side by side, so that the policy sees a batch. A finished episode costs nothing more."""
    episodes = [Episode(seed) for seed in episode_seeds(emulator, run, settings.episodes)]
    envs = [AtariEnv.from_spec(emulator, roms) for _ in episodes]
    rngs = [stream("epsilon", episode.seed) for episode in episodes]
    stacks = np.stack([env.reset(seed=episode.seed)[0] for env, episode in zip(envs, episodes, strict=True)])
    running = list(range(len(episodes)))
    progress = Progress("steps played", emulator.max_steps)
    steps = 0
    while running:
        chosen = policy(stacks[running], [envs[number] for number in running])
        for number, action in zip(list(running), chosen, strict=True):
            env, episode, rng = envs[number], episodes[number], rngs[number]
            if rng.random() < settings.epsilon:
                action = env.actions[rng.integers(len(env.actions))]
            stacks[number], reward, ended, episode.cut_off, _ = env.step(action)
            episode.score += reward
            episode.actions.append(int(action))
            if ended or episode.cut_off:
                running.remove(number)
        steps += 1
        progress.update(steps, running=len(running))
    log(f"mean score {mean_score(episodes):.2f} over {len(episodes)} episodes")
    return episodes


def mean_score(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode.score for episode in episodes]))
