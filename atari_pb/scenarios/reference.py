"""Scoring a policy that is not trained here: random, a teacher, the blind ones, or a stored agent."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from atari_pb.data.slice_file import Slice
from atari_pb.files import Header
from atari_pb.scenarios.evaluator import Episode, Evaluator, Policy, mean_score
from atari_pb.scenarios.offline_bc.blind import Blind
from atari_pb.specs.jobs import ReferenceSpec
from atari_pb.suites import suite_of
from atari_pb.suites.base import Start


def _holding(action: Any) -> Policy:
    return lambda stacks, *_: [action] * len(stacks)


def _details(spec: ReferenceSpec, roms: Path | None) -> Header:
    game = spec.emulator.game
    return {"settings": spec.model_dump(mode="json"), **suite_of(game).provenance(game, roms)}


def measure_in_turn(
    spec: ReferenceSpec, act: Callable[[np.ndarray, bool], Any], roms: Path | None = None
) -> tuple[list[Episode], Header]:
    """One episode after another, for a policy that may keep a state. It is told of each episode's first stack."""
    single, episodes = spec.play.model_copy(update={"episodes": 1}), []
    for number in range(spec.play.episodes):
        evaluator = Evaluator(spec.emulator, single, (spec.policy, spec.agent, number), roms)
        episodes += evaluator.play(lambda stacks, _, last_actions, __: [act(stacks[0], last_actions is None)])
    return episodes, _details(spec, roms)


def measure(
    spec: ReferenceSpec,
    roms: Path | None = None,
    agent: Policy | None = None,
    starts: Sequence[Start] = (),
    demonstrations: Sequence[Slice] = (),
) -> tuple[list[Episode], Header]:
    """The episodes, and what the run file notes beside them."""
    suite, details = suite_of(spec.emulator.game), _details(spec, roms)
    if spec.policy == "blind":
        episodes, choice = Blind(spec.emulator, demonstrations, roms).choose(spec, starts)
        return episodes, details | choice
    evaluator = Evaluator(spec.emulator, spec.play, (spec.policy, spec.agent), roms, starts=starts)
    space: Any = evaluator.envs[0].action_space
    # Of continuous actions, only doing nothing is held.
    held = range(space.start, space.start + space.n) if isinstance(space, Discrete) else [np.zeros(space.shape)]
    if agent is not None:
        return evaluator.play(agent), details
    if spec.policy == "random":
        return evaluator.play(_holding(held[0]), epsilon=1.0, few_at_once=True), details
    if spec.policy == "teacher":
        return evaluator.play(lambda stacks, numbers, *_: [suite.teach(evaluator.envs[n]) for n in numbers]), details
    played = {str(action): evaluator.play(_holding(action), few_at_once=True) for action in held}
    means = {action: mean_score(episodes) for action, episodes in played.items()}
    best = max(means, key=means.__getitem__)
    return played[best], details | {"best_action": int(best) if best.isdecimal() else best, "score_by_action": means}
