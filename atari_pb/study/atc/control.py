"""The ATC study on DMControl: SAC with an encoder that is learnt online, and on frozen encoders."""

from atari_pb.catalogue.methods import CONTROL_ARMS
from atari_pb.config.atc_sections import ControlStudy
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.specs.fields import Section
from atari_pb.study.arm import Run
from atari_pb.study.atc.comparisons import Comparisons
from atari_pb.study.atc.suite_study import section_of, suite_study
from atari_pb.study.data_jobs import Task
from atari_pb.study.study import Study

NAME = "atc_control"
_SHIFTS = {
    "image_shift": ("Images shifted", {"stored_latents": False}),
    "no_shift": ("No shift", {"stored_latents": True, "latent_shift": 0}),
    "subpixel_shift": ("Latents shifted by subpixels", {"stored_latents": True}),
}


def atc_control(settings: Settings) -> Study:
    own: ControlStudy = section_of(settings, NAME)
    tasks = [*own.tasks, *own.frozen_tasks, *own.held_out_tasks, *own.shift_tasks]
    return suite_study(settings, NAME, "online_sac", tasks, [*own.objectives, own.multi_task], _compare)


def _compare(comparisons: Comparisons, own: ControlStudy) -> None:
    def online(arm: str, task: Task) -> list[Run]:
        def contrast(settings: Settings) -> Section | None:
            return section_of(settings, NAME).online if arm == "detached" else None

        return comparisons.online(arm, CONTROL_ARMS[arm], task, arm != "rad_sac", contrast)

    def baseline(task: Task) -> list[Run]:
        return online("rad_sac", task) if "rad_sac" in own.arms else []

    for task in map(Task, own.tasks):
        for arm in own.arms:
            comparisons.show("arms", online(arm, task))
    for task in map(Task, own.frozen_tasks if own.objectives else ()):
        runs = comparisons.frozen("own_task", [task.game], own.objectives, task)
        comparisons.show("objectives", runs, baseline=baseline(task))
    if own.multi_task and own.frozen_tasks:
        if seen := [game for game in own.held_out_tasks if game in own.frozen_tasks]:
            raise UserError(f"{seen[0]} is in {NAME}.frozen_tasks, so it cannot be in held_out_tasks too.")
        for variant, games in (("all_tasks", own.frozen_tasks), ("held_out", own.held_out_tasks)):
            for task in map(Task, games):
                runs = comparisons.frozen(variant, own.frozen_tasks, [own.multi_task], task)
                label = "One encoder, " + ("which saw this task" if variant == "all_tasks" else "which did not")
                comparisons.show("multi_task", runs, label, baseline(task))
    for task in map(Task, own.shift_tasks if own.objectives else ()):
        for variant, (label, changes) in _SHIFTS.items():
            runs = comparisons.frozen(variant, [task.game], own.objectives[:1], task, {"online_sac": changes})
            comparisons.show("shift", runs, label)
