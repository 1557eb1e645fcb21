"""The control baseline `blind`: policies that ignore their observations, and the selection of the best one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from atari_pb.data.slice_file import Slice
from atari_pb.files import Header
from atari_pb.scenarios.evaluator import Episode, Evaluator, mean_score
from atari_pb.scenarios.offline_bc import FINAL_EPISODES, HELD_FINALISTS, SCREENING_EPISODES
from atari_pb.seeding import stream
from atari_pb.specs.jobs import EmulatorSpec, ReferenceSpec
from atari_pb.specs.protocol import Play
from atari_pb.suites import make_env
from atari_pb.suites.base import Start

RANDOM_TAPE, TIMED_TAPE = "tape from a random place", "tape matched to the time"
_HOLD = "hold action "


def _episodes(slices: Sequence[Slice]) -> list[tuple[np.ndarray, bool]]:
    """Return each episode's actions, and whether the data includes the episode's first step."""
    return [
        (piece.actions[rows.start : rows.stop], bool(rows.start or piece.starts_episode))
        for piece in slices
        for rows in piece.episodes()
    ]


class Blind:
    """A game's blind policies. Each repeats one action, or replays the demonstrated actions in order (a "tape")."""

    def __init__(self, emulator: EmulatorSpec, slices: Sequence[Slice], roms: Path | None = None) -> None:
        self._emulator, self._roms, episodes = emulator, roms, _episodes(slices)
        self._space: Any = make_env(emulator, roms).action_space
        self._actions = np.concatenate([actions for actions, _ in episodes]).astype(np.int64)
        self._lengths = np.array([len(actions) * from_start for actions, from_start in episodes])
        self._firsts = np.cumsum([0, *(len(actions) for actions, _ in episodes)])

    def tape(self, policy: str, time: int, steps: int, rng: np.random.Generator) -> np.ndarray:
        """Return the policy's next `steps` actions from step `time`. A tape continues into the next episode."""
        if policy.startswith(_HOLD):
            return np.full(steps, int(policy.removeprefix(_HOLD)))
        long_enough = np.flatnonzero(self._lengths > time)
        timed = policy == TIMED_TAPE and len(long_enough)
        first = self._firsts[rng.choice(long_enough)] + time if timed else rng.integers(len(self._actions))
        return self._actions.take(first + np.arange(steps), mode="wrap").clip(min=self._space.start)

    def play(self, policy: str, settings: Play, run: object, starts: Sequence[Start] = ()) -> list[Episode]:
        evaluator = Evaluator(self._emulator, settings, run, self._roms, starts=starts)
        times = [start.time for start in starts] or [0] * settings.episodes
        tapes = [
            iter(self.tape(policy, time, settings.longest(self._emulator.max_steps), stream("tape", seed)))
            for time, seed in zip(times, evaluator.seeds, strict=True)
        ]
        return evaluator.play(lambda _, numbers, *__: [next(tapes[number]) for number in numbers], few_at_once=True)

    def accuracy(self, policy: str, held_out: Slice, seed: int) -> float:
        """Return the share of the held-out actions that the policy matches."""
        rng = stream("tape", self._emulator.game, seed)
        agreed = [actions == self.tape(policy, 0, len(actions), rng) for actions, _ in _episodes([held_out])]
        return float(np.concatenate(agreed).mean())

    def choose(self, spec: ReferenceSpec, starts: Sequence[Start] = ()) -> tuple[list[Episode], Header]:
        """Select the best blind policy. Return that policy's episodes, its name and the finalists' scores."""

        def played(policy: str, most: int) -> list[Episode]:
            count = min(most, spec.play.episodes)
            spread = [starts[number * len(starts) // count] for number in range(count)] if starts else ()
            return self.play(policy, spec.play.model_copy(update={"episodes": count}), "choosing", spread)

        held = [f"{_HOLD}{action}" for action in range(self._space.start, self._space.start + self._space.n)]
        held.sort(key=lambda policy: -mean_score(played(policy, SCREENING_EPISODES)))
        finalists = (RANDOM_TAPE, TIMED_TAPE, *held[:HELD_FINALISTS])
        finals = {policy: played(policy, FINAL_EPISODES) for policy in finalists}
        scores = {policy: mean_score(episodes) for policy, episodes in finals.items()}
        best = max(scores, key=scores.__getitem__)
        return finals[best], {"best_policy": best, "score_by_policy": scores}
