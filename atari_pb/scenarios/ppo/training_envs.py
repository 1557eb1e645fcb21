"""PPO's training environments, which reset automatically and can be restored from a saved state."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from atari_pb.files import Header
from atari_pb.seeding import derive_seed, stream
from atari_pb.suites.vector_env import Outcome, VectorEnv

# Reseed rarely, as reloading the ROM costs 200 steps, but regularly, as resuming replays all steps since the last seed.
STEPS_PER_SEED = 10_000


@dataclass
class Step:
    """One step's results, by environment. `last_stacks` has the final observation of each truncated episode."""

    rewards: np.ndarray
    over: np.ndarray
    return_ends: np.ndarray
    """True where the episode continues but later rewards should not count, as after a lost life."""
    last_stacks: dict[int, np.ndarray]
    scores: list[float]
    """The scores of the episodes that finished."""


class TrainingEnvs:
    def __init__(self, vector_env: VectorEnv, seed: int, saved: Header | None = None) -> None:
        count = len(vector_env.envs)
        self.stacks, self._vector_env, self._seed = vector_env.stacks, vector_env, seed
        self.ages = np.zeros(count, np.int32)
        """Steps since each stack was last cleared."""
        self._scores = [0.0] * count
        self._seedings: list[int] = list(saved["seedings"]) if saved else [0] * count
        self._actions: list[list[int]] = [[] for _ in range(count)]
        vector_env.reset({number: self._current_seed(number) for number in range(count)})
        played = saved["actions"] if saved else [[]]
        for time in range(max(map(len, played))):
            self._advance({number: actions[time] for number, actions in enumerate(played) if time < len(actions)})

    def state(self) -> Header:
        return {"seedings": self._seedings, "actions": self._actions}

    def state_of_new_episodes(self) -> Header:
        """Return a state that starts new episodes, for environments that cannot be restored."""
        return {"seedings": [count + 1 for count in self._seedings], "actions": [[] for _ in self._seedings]}

    def stagger(self, most: int, actions: range) -> None:
        """Take up to `most` random steps in each environment, so that their episodes end at different times."""
        rng = stream("stagger", self._seed, *self._seedings)
        lengths = rng.integers(most + 1, size=len(self.ages))
        for time in range(lengths.max()):
            self._advance({int(number): int(rng.choice(actions)) for number in np.flatnonzero(lengths > time)})

    def step(self, actions: np.ndarray) -> Step:
        return self._advance(dict(enumerate(actions.tolist())))

    def _current_seed(self, number: int) -> int:
        return derive_seed("train", self._seed, number, self._seedings[number])

    def _advance(self, actions: Mapping[int, int]) -> Step:
        outcomes: dict[int, Outcome] = self._vector_env.step(actions)
        count = len(self.ages)
        step = Step(np.zeros(count, np.float32), np.zeros(count, bool), np.zeros(count, bool), {}, [])
        seeds: dict[int, int | None] = {}
        for number, (reward, terminated, truncated, cleared, return_ends) in outcomes.items():
            self._actions[number].append(actions[number])
            self._scores[number] += reward
            step.rewards[number], step.return_ends[number] = reward, return_ends
            step.over[number] = terminated or truncated
            self.ages[number] = 0 if terminated or truncated or cleared else self.ages[number] + 1
            if truncated:
                step.last_stacks[number] = self.stacks[number].copy()
            if terminated or truncated:
                step.scores.append(self._scores[number])
                self._scores[number], seeds[number] = 0.0, None
                if len(self._actions[number]) >= STEPS_PER_SEED:
                    self._seedings[number] += 1
                    self._actions[number], seeds[number] = [], self._current_seed(number)
        self._vector_env.reset(seeds)
        return step
