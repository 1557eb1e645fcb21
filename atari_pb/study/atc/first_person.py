"""The ATC study in first-person worlds: PPO with an LSTM, on an encoder that is learnt online or frozen."""

from functools import partial

from atari_pb.catalogue.methods import FIRST_PERSON_ARMS
from atari_pb.config.atc_sections import FirstPersonStudy
from atari_pb.config.settings import Settings
from atari_pb.scenarios.ppo import PPO_SCENARIO, Contrast, check_schedule
from atari_pb.study.arm import Run
from atari_pb.study.atc.comparisons import Comparisons
from atari_pb.study.atc.suite_study import section_of, suite_study
from atari_pb.study.data_jobs import Task
from atari_pb.study.study import Study

NAME = "atc_first_person"


def atc_first_person(settings: Settings) -> Study:
    own: FirstPersonStudy = section_of(settings, NAME)
    return suite_study(settings, NAME, "online_ppo", [*own.tasks, *own.frozen_tasks], own.objectives, _compare)


def _contrast(arm: str, task: Task, settings: Settings) -> Contrast | None:
    if arm == "ppo":
        return None
    contrast: Contrast = section_of(settings, NAME).online
    if arm == "prioritised":
        contrast = contrast.model_copy(update={"prioritised": True})
    elif arm == "doubled":
        contrast = contrast.model_copy(update={"updates": 2 * contrast.updates})
    check_schedule(contrast, PPO_SCENARIO.settings_in(settings), task.spec.observations.stack, f"{NAME}.online", arm)
    return contrast


def _compare(comparisons: Comparisons, own: FirstPersonStudy) -> None:
    def online(arm: str, task: Task) -> list[Run]:
        detached = arm not in ("ppo", "auxiliary")
        return comparisons.online(arm, FIRST_PERSON_ARMS[arm], task, detached, partial(_contrast, arm, task))

    for task in map(Task, own.tasks):
        for arm in own.arms:
            comparisons.show("arms", online(arm, task))
    for task in map(Task, own.frozen_tasks if own.objectives else ()):
        plain = online("ppo", task) if "ppo" in own.arms else []
        runs = comparisons.frozen("own_task", [task.game], own.objectives, task)
        comparisons.show("objectives", runs, baseline=plain)
        comparisons.show_attention([*plain, *runs])
        comparisons.shift_ablation(own.objectives, own.shift_chances, task, plain)
