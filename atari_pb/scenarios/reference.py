"""Scoring reference policies: random, constant-action, scripted teacher, blind, or a stored agent."""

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


def _constant_policy(action: Any) -> Policy:
    return lambda stacks, *_: [action] * len(stacks)


def _details(spec: ReferenceSpec, roms: Path | None) -> Header:
    game = spec.emulator.game
    return {"settings": spec.model_dump(mode="json"), **suite_of(game).provenance(game, roms)}


def measure_in_turn(
    spec: ReferenceSpec, act: Callable[[np.ndarray, bool], Any], roms: Path | None = None
) -> tuple[list[Episode], Header]:
    """Evaluate a stateful policy one episode at a time. `act` gets a stack, and whether it starts an episode."""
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
    """Evaluate a reference policy. Return its episodes, and the details to store in the run file."""
    suite, details = suite_of(spec.emulator.game), _details(spec, roms)
    if spec.policy == "blind":
        episodes, choice = Blind(spec.emulator, demonstrations, roms).choose(spec, starts)
        return episodes, details | choice
    evaluator = Evaluator(spec.emulator, spec.play, (spec.policy, spec.agent), roms, starts=starts)
    space: Any = evaluator.envs[0].action_space
    # With continuous actions, the only constant action tried is zero.
    held = range(space.start, space.start + space.n) if isinstance(space, Discrete) else [np.zeros(space.shape)]
    if agent is not None:
        return evaluator.play(agent), details
    if spec.policy == "random":
        return evaluator.play(_constant_policy(held[0]), epsilon=1.0, few_at_once=True), details
    if spec.policy == "teacher":
        return evaluator.play(lambda stacks, numbers, *_: [suite.teach(evaluator.envs[n]) for n in numbers]), details
    played = {str(action): evaluator.play(_constant_policy(action), few_at_once=True) for action in held}
    means = {action: mean_score(episodes) for action, episodes in played.items()}
    best = max(means, key=means.__getitem__)
    return played[best], details | {"best_action": int(best) if best.isdecimal() else best, "score_by_action": means}
