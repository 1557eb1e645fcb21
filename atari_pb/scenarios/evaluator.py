"""Evaluation: rolling out policies and recording the episodes' scores."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from atari_pb.suites.base import Start
from atari_pb.suites.recording import random_action
from atari_pb.suites.vector_env import VectorEnv

_FEW_AT_ONCE = 4


class Policy(Protocol):
    def __call__(
        self,
        stacks: np.ndarray,
        episodes: np.ndarray,
        last_actions: np.ndarray | None,
        last_rewards: np.ndarray | None,
        /,
    ) -> ArrayLike:
        """Return an action for each unfinished episode.

        `episodes` has the episodes' indices, so that a recurrent policy can keep their states. `last_actions` are the
        actions executed, after exploration. `last_actions` and `last_rewards` are None at the first step.
        """


@dataclass
class Episode:
    seed: int
    score: float = 0.0
    cut_off: bool = False
    """Whether the episode was truncated. Run files and resume state store the flag under this name."""
    actions: list[Any] = field(default_factory=list)

    def summary(self) -> dict[str, float]:
        return {"seed": self.seed, "score": self.score, "length": len(self.actions), "cut_off": self.cut_off}


def episode_seeds(emulator: EmulatorSpec, run: object, episodes: int) -> list[int]:
    """Return one run's evaluation seeds. All methods get the same seeds, so that their scores are paired."""
    return [derive_seed("play", emulator.game, emulator.mode, run, number) for number in range(episodes)]


class Evaluator:
    """The evaluation episodes of one run, stepped in parallel so that the policy sees a batch.

    A policy that reads `envs` needs `processes=1`. Segments (short episodes) begin at the states in `starts`.
    """

    def __init__(
        self,
        emulator: EmulatorSpec,
        settings: Play,
        run: object,
        roms: Path | None = None,
        processes: int = 1,
        starts: Sequence[Start] = (),
    ) -> None:
        suite, self.segments = suite_of(emulator.game), settings.segments
        self.seeds, self.epsilon = episode_seeds(emulator, run, settings.episodes), settings.epsilon
        if self.segments:
            assert len(starts) == len(self.seeds)
            self.envs = [suite.make_segment_env(emulator, start, self.segments.steps, roms) for start in starts]
        else:
            self.envs = [suite.make_scoring_env(emulator, roms) for _ in self.seeds]
        self.is_light = suite.survives_fork  # else the engine may hold a process or a renderer
        self.processes = processes if self.is_light else 1

    def play(self, policy: Policy, epsilon: float | None = None, few_at_once: bool = False) -> list[Episode]:
        """Roll out `policy`. `few_at_once` lets segments reuse emulators, and suits a policy that needs no batching."""
        width = _FEW_AT_ONCE if few_at_once and self.segments else len(self.seeds)
        ((_, outcome),) = JointPlay([self], [width], epsilon).outcomes(policy)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class JointPlay:
    """The evaluation of several runs with equally many episodes, which are numbered run by run.

    Episodes are stepped in batches of sizes `widths`, and a waiting episode replaces each finished one. The batches
    alternate, so that one batch's emulators step while the GPU processes the other batch's observations.
    """

    def __init__(self, runs: Sequence[Evaluator], widths: Sequence[int], epsilon: float | None = None) -> None:
        self._runs, self._widths, self._each = runs, widths, len(runs[0].seeds)
        self._epsilon = runs[0].epsilon if epsilon is None else epsilon
        self._envs = [env for run in runs for env in run.envs]
        self._episodes = [Episode(seed) for run in runs for seed in run.seeds]
        self._rngs = [stream("epsilon", episode.seed) for episode in self._episodes]
        self._waiting, self._left = deque(range(len(self._envs))), [self._each] * len(runs)
        self._outcomes: dict[int, list[Episode] | Exception] = {}
        self._last: dict[int, tuple[Any, float]] = {}

    def _fail(self, number: int, error: Exception) -> None:
        if self._left[run := number // self._each]:
            self._outcomes[run], self._left[run] = error, 0

    def _is_active(self, number: int) -> bool:
        return self._left[number // self._each] > 0

    def _refill(self, batch: list[int], width: int, envs: VectorEnv) -> list[int]:
        while len(batch := [*filter(self._is_active, batch)]) < width and self._waiting:
            new = [self._waiting.popleft() for _ in range(min(width - len(batch), len(self._waiting)))]
            envs.reset({number: self._episodes[number].seed for number in filter(self._is_active, new)})
            batch += new
        return batch

    def _ask(self, policy: Policy, batch: list[int], envs: VectorEnv) -> ArrayLike:
        if not all(number in self._last for number in batch):
            return policy(envs.stacks[batch], np.array(batch), None, None)
        actions, rewards = zip(*(self._last[number] for number in batch), strict=True)
        return policy(envs.stacks[batch], np.array(batch), np.array(actions), np.array(rewards, np.float32))

    def _step(self, chosen: Mapping[int, Any], envs: VectorEnv) -> list[int]:
        """Step with these actions under epsilon-greedy exploration, and return the unfinished episodes."""
        actions = {
            number: random_action(self._envs[number].action_space, rng) if rng.random() < self._epsilon else action
            for number, action in chosen.items()
            if self._is_active(number) and (rng := self._rngs[number])
        }
        unfinished, ended = list[int](), list[int]()
        for number, outcome in envs.step(actions).items():
            episode, self._last[number] = self._episodes[number], (actions[number], outcome.reward)
            episode.score, episode.cut_off = episode.score + outcome.reward, outcome.truncated
            episode.actions.append(np.asarray(actions[number]).tolist())
            (ended if outcome.terminated or outcome.truncated else unfinished).append(number)
        for run in (number // self._each for number in ended if self._is_active(number)):
            self._left[run] -= 1
            if not self._left[run]:
                self._outcomes[run] = episodes = self._episodes[run * self._each : (run + 1) * self._each]
                log(f"mean score {mean_score(episodes):.2f} over {len(episodes)} episodes")
        if ended and self._waiting:
            envs.close(ended)
        return unfinished

    def outcomes(
        self, policy: Policy, refusal: Callable[[], Exception] | None = None
    ) -> Iterator[tuple[int, list[Episode] | Exception]]:
        """Yield each run's episodes or error when ready. An action of -1 fails its run with `refusal()`, if given."""
        turns = deque[tuple[int, list[int], ArrayLike]]((width, [], []) for width in self._widths)
        progress, steps = Progress("episodes played", len(self._envs)), 0
        with VectorEnv(self._envs, min(run.processes for run in self._runs), self._fail) as envs:
            while any(self._left):
                width, batch, asked = turns.popleft()
                actions = np.asarray(asked)
                chosen = dict(zip(batch, actions.tolist() if actions.ndim == 1 else actions, strict=True))
                if refusal:
                    for place in np.flatnonzero(actions < 0):
                        self._fail(batch[place], refusal())
                batch = self._refill(self._step(chosen, envs), width, envs)
                turns.append((width, batch, self._ask(policy, batch, envs) if batch else []))
                progress.update(len(self._envs) - sum(self._left), steps=(steps := steps + len(chosen)))
                while self._outcomes:
                    yield self._outcomes.popitem()


def mean_score(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode.score for episode in episodes]))
