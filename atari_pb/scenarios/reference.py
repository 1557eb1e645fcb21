"""Scoring a policy that is not trained here: random, a teacher, each held action, or a stored agent."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from atari_pb.files import Header
from atari_pb.scenarios.evaluator import Episode, Evaluator, Policy, mean_score
from atari_pb.specs.jobs import ReferenceSpec
from atari_pb.suites import suite_of


def _holding(action: Any) -> Policy:
    return lambda stacks, *_: [action] * len(stacks)


def measure(spec: ReferenceSpec, roms: Path | None = None, agent: Policy | None = None) -> tuple[list[Episode], Header]:
    """The episodes, and what the run file notes beside them."""
    suite, evaluator = (
        suite_of(spec.emulator.game),
        Evaluator(spec.emulator, spec.play, (spec.policy, spec.agent), roms),
    )
    details: Header = {"settings": spec.model_dump(mode="json"), **suite.provenance(spec.emulator.game, roms)}
    space: Any = evaluator.envs[0].action_space
    # Of continuous actions, only doing nothing is held.
    held = range(space.start, space.start + space.n) if isinstance(space, Discrete) else [np.zeros(space.shape)]
    if agent is not None:
        return evaluator.play(agent), details
    if spec.policy == "random":
        return evaluator.play(_holding(held[0]), epsilon=1.0), details
    if spec.policy == "teacher":
        return evaluator.play(lambda stacks, numbers, *_: [suite.teach(evaluator.envs[n]) for n in numbers]), details
    played = {str(action): evaluator.play(_holding(action)) for action in held}
    means = {action: mean_score(episodes) for action, episodes in played.items()}
    best = max(means, key=means.__getitem__)
    return played[best], details | {"best_action": int(best) if best.isdecimal() else best, "score_by_action": means}
