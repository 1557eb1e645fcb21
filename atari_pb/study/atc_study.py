"""The ATC study: PPO with an encoder that is learnt online, and on frozen encoders from offline data."""

import json
from dataclasses import replace
from itertools import product
from typing import Any

from atari_pb.catalogue.methods import ATC_ARMS, BUILT_IN, PAPER_METHODS
from atari_pb.errors import UserError
from atari_pb.scenarios.ppo import PPO, PPO_SCENARIO, Contrast
from atari_pb.specs.validation import leaves, overridden
from atari_pb.study.arm import Arm, Run
from atari_pb.study.data_jobs import Task
from atari_pb.study.departures import PAPER_PROTOCOL, departures
from atari_pb.study.jobs import Job, JobTable
from atari_pb.study.methods import Method, spelt_right
from atari_pb.study.settings import Settings, expand_groups
from atari_pb.study.study import Study

_MAY_SET = ("pretrain.", "method_settings.", "model.", "augmentation.", "emulator.preset", "online_ppo.", "play.")
PRETRAINED_ON = {
    "own_game": "its own game",
    "all_games": "all games",
    "all_games_wide": "all games, wide",
    "held_out": "the other games",
}
_SHARED_WITH_ATC = ("data.", "emulator.max_steps", "emulator.roms", "pretrain.seeds", "pretrain.betas", "pretrain.eps")


def atc_study(settings: Settings) -> Study:
    """Its runs' variants are `online`, whose methods are the arms, and the keys of PRETRAINED_ON."""
    if not settings.atc_study.games:
        raise UserError("atc_study.games is empty, so there is nothing to score.")
    return Study(_settings_of(settings), "atc", _runs, _protocol_note(settings))


def _settings_of(settings: Settings) -> Settings:
    atc = settings.atc_study
    if stray := [key for key in leaves(atc.overrides) if not key.startswith(_MAY_SET)]:
        raise UserError(f"atc_study.overrides cannot set {stray[0]}.")
    fixed = {
        "methods": ["random", *atc.objectives, *filter(None, [atc.multi_game])],
        "baselines": [],
        "scenarios": ["online_ppo"],
        "games": {"pretrain": atc.games, "finetune": atc.games},
        "ablations": [],
        "mode_change": {"games": []},
    }
    return overridden(settings, {**atc.overrides, **fixed}, "atc_study.overrides")


def _check_schedule(contrast: Contrast, ppo: PPO, arm: str, stack: int) -> None:
    if max(contrast.contrast_from, contrast.policy_from) >= ppo.steps:
        raise UserError("atc_study.online's contrast_from and policy_from must be below online_ppo.steps.")
    if not contrast.updates + contrast.initial_updates:
        raise UserError(f"atc_study.online gives the arm {arm} no ATC update.")
    needed = ppo.environments * (contrast.sequence + contrast.future + stack)
    first = "contrast_from" if contrast.updates else "policy_from"
    steps = -(-max(1, getattr(contrast, first)) // ppo.iteration_steps) * ppo.iteration_steps
    for name, value in (("replay_size", contrast.replay_size), (first, steps)):
        if value < needed:
            raise UserError(
                f"atc_study.online.{name} must be at least {needed:,}, to hold a sequence of each environment."
            )


def _runs(study: Study) -> list[Run]:
    atc, tasks, games = study.settings.atc_study, study.tasks, [task.game for task in study.tasks]
    runs = [_online(study, arm, task, seed) for arm, task, seed in product(atc.arms, tasks, study.settings.seeds)]
    shared = [atc.multi_game] if atc.multi_game and len(games) > 1 else []
    for task in tasks:
        runs += _frozen(study, "own_game", [task.game], [*atc.objectives, *shared], [task])
    if shared:
        runs += _frozen(study, "all_games", games, shared, tasks)
        runs += _frozen(study, "all_games_wide", games, shared, tasks, atc.wide_backbone)
        for task in tasks:
            runs += _frozen(study, "held_out", [game for game in games if game != task.game], shared, [task])
    if not runs:
        raise UserError("atc_study has no arms and no objectives, so there is nothing to run.")
    return runs


def _online(study: Study, arm: str, task: Task, seed: int) -> Run:
    """Each seed starts from weights of its own."""
    settings = study.settings
    untrained = next(method for method in study.main.methods if method.name == "random")
    method = replace(untrained, name=arm, label=ATC_ARMS[arm], stem=arm, frozen=arm == "decoupled")
    unused = "updates" if arm == "initialised" else "initial_updates"
    contrast = None if arm == "ppo" else settings.atc_study.online.model_copy(update={unused: 0})
    if contrast:
        _check_schedule(contrast, PPO_SCENARIO.settings_in(settings), arm, task.spec.observations.stack)
    own = {"contrast": contrast, "augmentation": settings.augmentation} if contrast else {}
    return replace(study.main.run("online_ppo", method, task, seed, seed, **own), variant="online", pretrain_seed=0)


def _frozen(
    study: Study, variant: str, games: list[str], entries: list[str], tasks: list[Task], backbone: str | None = None
) -> list[Run]:
    changes = {"games": {"pretrain": games}}
    arm = study.arms[variant] = Arm(variant, overridden(study.settings, changes, "atc_study"), study.data)
    arm.methods = [_for_its_updates(method, arm) for method in arm.methods if not method.kept_from]
    if backbone:
        arm.methods = [
            replace(each, model=each.model.model_copy(update={"backbone": backbone, "arguments": {}}))
            for each in arm.methods
        ]
    return arm.runs(("online_ppo",), tuple(entries), tasks)


def _for_its_updates(method: Method, arm: Arm) -> Method:
    """The study counts updates, however much data there is."""
    if not method.objective:
        return method
    atc = arm.settings.atc_study
    updates = atc.atc_updates if method.stem == "atc_residual" else atc.rival_updates
    rows = arm.pretraining.rows(method)
    training = {"epochs": updates * method.training.batch_size / rows, "stop_epoch": None}
    return replace(method, training=method.training.model_copy(update=training))


def shown_in(study: Study, figure: str) -> list[Run]:
    """Plain PPO stands beside every comparison. The attention maps are of the first seed."""
    settings, atc = study.settings, study.settings.atc_study
    plain = [run for run in study.runs if run.variant == "online" and run.method.name == "ppo"]
    if figure == "attention":
        first = (settings.seeds[0], settings.pretrain.seeds[0])
        return [
            run
            for run in study.runs
            if run.variant in ("online", "own_game")
            and (run.seed, run.pretrain_seed) == (first[0], 0 if run.variant == "online" else first[1])
        ]
    if figure == "arms":
        return [run for run in study.runs if run.variant == "online"]
    if figure == "objectives":
        chosen = [run for run in study.runs if run.variant == "own_game" and atc.objectives]
    elif "all_games" in study.arms:
        entry = spelt_right(settings, str(atc.multi_game))
        chosen = [run for run in study.runs if run.variant != "online" and run.method.entry == entry]
    else:
        chosen = []
    return plain + chosen if chosen else []


def needed_by(study: Study, figure: str) -> list[Job]:
    """An attention map of a frozen encoder needs no run."""
    runs = shown_in(study, figure)
    return [run.encoder if figure == "attention" and run.variant != "online" else run.job for run in runs]


def atc_protocol_of(settings: Settings) -> dict[str, Any]:
    values = settings.model_dump(mode="json")
    rivals = {name: values["method_settings"].get(name) for name in BUILT_IN if name not in PAPER_METHODS}
    sections = {section: values[section] for section in ("seeds", "online_ppo", "play", "atc_study")}
    return leaves(sections | {"method_settings": rivals})


def atc_departures(settings: Settings) -> list[str]:
    """The settings that differ from the ATC study's."""
    paper = json.loads(PAPER_PROTOCOL.read_text())
    own = [key for key, value in atc_protocol_of(settings).items() if paper.get(key) != value]
    shared = [key for key in departures(settings) if key.startswith(_SHARED_WITH_ATC)]
    left_out = set(expand_groups(settings.games.exclude)) & set(expand_groups(settings.atc_study.games))
    return own + shared + ["games.exclude"] * bool(left_out)


def _protocol_note(settings: Settings) -> str:
    changed = sorted({".".join(key.split(".")[:2]) for key in atc_departures(settings)})
    shown = changed if len(changed) <= 6 else sorted({key.split(".")[0] for key in changed})
    return f"Departs from the ATC study in: {', '.join(shown)}." if shown else "The protocol is the ATC study's."


def atc_jobs(settings: Settings) -> JobTable:
    """None where the study's settings are wrong: its own targets report that, and the others need not stop."""
    try:
        return atc_study(settings).jobs
    except UserError:
        return JobTable()
