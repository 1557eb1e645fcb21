"""The ATC study on Atari: PPO with an encoder that is learnt online, and on frozen encoders from offline data."""

import json
from functools import partial
from typing import Any

from atari_pb.catalogue.methods import ATC_ARMS, BEYOND_THE_PAPERS, BUILT_IN, PAPER_METHODS
from atari_pb.config.departures import PAPER_PROTOCOL, Departures, departures
from atari_pb.config.methods import Method, canonical_name
from atari_pb.config.names import expand_groups
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.scenarios.ppo import PPO_SCENARIO, Contrast, check_schedule
from atari_pb.specs.validation import leaves
from atari_pb.study.arm import Run
from atari_pb.study.atc.comparisons import Comparisons, study_settings
from atari_pb.study.data_jobs import Task
from atari_pb.study.study import Study

_PRETRAINED_ON = {
    "own_game": "its own game",
    "all_games": "all games",
    "all_games_wide": "all games, wide",
    "held_out": "the other games",
}
_SHARED_WITH_ATC = ("data.", "emulator.max_steps", "emulator.roms", "pretrain.seeds", "pretrain.betas", "pretrain.eps")


def atc_study(settings: Settings) -> Study:
    atc = settings.atc_study
    if not atc.games:
        raise UserError("atc_study.games is empty, so there is nothing to score.")
    own = study_settings(settings, "atc_study", "online_ppo", atc.games, [*atc.objectives, atc.multi_game])
    return Study(own, "atc", _runs, atc_departures(settings))


def _updates(settings: Settings, method: Method) -> int:
    return settings.atc_study.atc_updates if method.stem == "atc_residual" else settings.atc_study.rival_updates


def _contrast(arm: str, task: Task, settings: Settings) -> Contrast | None:
    if arm == "ppo":
        return None
    unused = "updates" if arm == "initialised" else "initial_updates"
    contrast = settings.atc_study.online.model_copy(update={unused: 0})
    check_schedule(contrast, PPO_SCENARIO.settings_in(settings), task.spec.observations.stack, "atc_study.online", arm)
    return contrast


def _runs(study: Study) -> list[Run]:
    """Return the study's runs. Every comparison includes plain PPO."""
    atc, games = study.settings.atc_study, [task.game for task in study.tasks]
    comparisons = Comparisons(study, _updates)
    shared = [canonical_name(study.settings, atc.multi_game)] if atc.multi_game and len(games) > 1 else []
    for task in study.tasks:
        online = [
            run
            for arm in atc.arms
            for run in comparisons.online(arm, ATC_ARMS[arm], task, arm == "decoupled", partial(_contrast, arm, task))
        ]
        plain = [run for run in online if run.method.name == "ppo"]
        own = comparisons.frozen("own_game", [task.game], [*atc.objectives, *shared], task)
        comparisons.show("arms", online)
        comparisons.show("objectives", own if atc.objectives else [], baseline=plain)
        comparisons.show_attention([*online, *own])
        if shared:
            runs = [run for run in own if run.method.entry in shared]
            runs += comparisons.frozen("all_games", games, shared, task)
            runs += comparisons.frozen("all_games_wide", games, shared, task, backbone=atc.wide_backbone)
            runs += comparisons.frozen("held_out", [game for game in games if game != task.game], shared, task)
            for run in runs:
                comparisons.show("fig13", [run], f"{run.method.label} on {_PRETRAINED_ON[run.variant]}", plain)
        comparisons.shift_ablation(atc.objectives, atc.shift_chances, task, plain)
    return comparisons.runs()


def atc_protocol_of(settings: Settings) -> dict[str, Any]:
    values = settings.model_dump(mode="json")
    objectives = (name for name, method in BUILT_IN.items() if method.objective)
    others = {*PAPER_METHODS, *BEYOND_THE_PAPERS, "cpc"}
    rivals = {name: values["method_settings"].get(name) for name in objectives if name not in others}
    sections = {section: values[section] for section in ("seeds", "online_ppo", "play", "atc_study")}
    return leaves(sections | {"method_settings": rivals})


def atc_departures(settings: Settings) -> Departures:
    """The settings that differ from the ATC study's."""
    paper = json.loads(PAPER_PROTOCOL.read_text())
    own = {key: (paper.get(key), value) for key, value in atc_protocol_of(settings).items() if paper.get(key) != value}
    shared = {key: values for key, values in departures(settings).items() if key.startswith(_SHARED_WITH_ATC)}
    left_out = sorted(set(expand_groups(settings.games.exclude)) & set(expand_groups(settings.atc_study.games)))
    return own | shared | ({"games.exclude": ([], left_out)} if left_out else {})
