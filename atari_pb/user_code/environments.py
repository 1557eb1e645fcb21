"""Registering a user's environments by name, each as a suite of one task."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from atari_pb.files import Header
from atari_pb.specs.environments import SKIPPED_EPISODES, Tried
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.task import Box, Discrete, TaskSpec
from atari_pb.suites import OWN_SUITES, TASKS
from atari_pb.suites.atari.games import MAX_ACTIONS
from atari_pb.suites.base import Env, Suite


class OwnSuite(Suite):
    label, survives_fork = "Your environment", False

    def __init__(self, name: str, tried: Tried) -> None:
        self.name, self.tried, self.restores = name, tried, tried.repeats
        actions = Box(tried.actions) if tried.continuous else Discrete(tried.actions, max(MAX_ACTIONS, tried.actions))
        random, reference = tried.entry.normalisers or (math.nan, math.nan)
        rewards: Any = "sign" if tried.entry.clip_rewards else "none"
        self.tasks = {name: TaskSpec(name, tried.observations, actions, rewards, "other", random, reference, False)}

    def make_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        from atari_pb.user_code.gymnasium_env import OwnEnv

        return OwnEnv(self.name, self.tried, spec.max_steps)

    def preset(self, name: str) -> str:
        return ""

    def caveat(self, emulator: EmulatorSpec) -> str:
        tried, name = self.tried, self.name
        caveats = []
        if tried.source == "render":
            caveats.append(f"The agent sees {name} through render(), and not through its observations.")
        if tried.entry.allow_ale:
            caveats.append(f"{name} has its own preprocessing, so its scores are not those of a built-in Atari game.")
        if tried.seeding == "skipping":
            caveats.append(f"{name} takes no seed, so its scored episodes are among its first {SKIPPED_EPISODES}.")
        if not tried.repeats:
            caveats.append(f"A seed does not repeat an episode of {name}, so a run that is resumed starts a new one.")
        return " ".join(caveats)

    def provenance(self, task: str, roms: Path | None = None) -> dict[str, str]:
        return {"environment": self.tried.model_dump_json()}


def register(environments: Mapping[str, Tried]) -> None:
    """Register the environments. None of the user's code runs until an episode starts."""
    for name, tried in environments.items():
        OWN_SUITES[name] = OwnSuite(name, tried)
        TASKS.update(OWN_SUITES[name].tasks)


def registered() -> dict[str, Tried]:
    return {name: suite.tried for name, suite in OWN_SUITES.items() if isinstance(suite, OwnSuite)}


def register_noted(game: str, header: Header) -> None:
    """If the header of a run file or slice file records an environment, register it."""
    if "environment" in header:
        register({game: Tried.model_validate_json(header["environment"])})
