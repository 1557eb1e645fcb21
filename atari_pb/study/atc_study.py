"""The ATC study: PPO with an encoder that is learnt online, and on frozen encoders from offline data."""

from dataclasses import replace
from itertools import product

from atari_pb.catalogue.methods import ATC_ARMS
from atari_pb.errors import UserError
from atari_pb.scenarios.ppo import PPO, PPO_SCENARIO, Contrast
from atari_pb.specs.validation import leaves, overridden
from atari_pb.study.arm import Arm, Run
from atari_pb.study.data_jobs import Task
from atari_pb.study.jobs import Job, JobTable
from atari_pb.study.methods import Method, spelt_right
from atari_pb.study.settings import Settings
from atari_pb.study.study import Study
from atari_pb.suites.atari.games import STACK

_MAY_SET = ("pretrain.", "method_settings.", "model.", "augmentation.", "emulator.preset", "online_ppo.", "play.")
PRETRAINED_ON = {
    "own_game": "its own game",
    "all_games": "all games",
    "all_games_wide": "all games, wide",
    "held_out": "the other games",
}
FIGURES = ("arms", "objectives", "fig13", "attention")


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


def _check_schedule(contrast: Contrast, ppo: PPO, arm: str) -> None:
    if max(contrast.contrast_from, contrast.policy_from) >= ppo.steps:
        raise UserError("atc_study.online's contrast_from and policy_from must be below online_ppo.steps.")
    if not contrast.updates + contrast.initial_updates:
        raise UserError(f"atc_study.online gives the arm {arm} no ATC update.")
    needed = ppo.environments * (contrast.sequence + contrast.future + STACK)
    first = "contrast_from" if contrast.updates else "policy_from"
    steps = -(-max(1, getattr(contrast, first)) // ppo.iteration_steps) * ppo.iteration_steps
    for name, value in (("replay_size", contrast.replay_size), (first, steps)):
        if value < needed:
            raise UserError(
                f"atc_study.online.{name} must be at least {needed:,}, to hold a sequence of each environment."
            )


class AtcStudy(Study):
    """Its runs' variants are `online`, whose methods are the arms, and the keys of PRETRAINED_ON."""

    def __init__(self, settings: Settings) -> None:
        if not settings.atc_study.games:
            raise UserError("atc_study.games is empty, so there is nothing to score.")
        self.given = settings
        super().__init__(_settings_of(settings))

    def _runs(self) -> list[Run]:
        atc, games = self.settings.atc_study, [task.game for task in self.tasks]
        runs = [self._online(arm, task, seed) for arm, task, seed in product(atc.arms, self.tasks, self.settings.seeds)]
        shared = [atc.multi_game] if atc.multi_game and len(games) > 1 else []
        for task in self.tasks:
            runs += self._frozen("own_game", [task.game], [*atc.objectives, *shared], [task])
        if shared:
            runs += self._frozen("all_games", games, shared, self.tasks)
            runs += self._frozen("all_games_wide", games, shared, self.tasks, atc.wide_backbone)
            for task in self.tasks:
                runs += self._frozen("held_out", [game for game in games if game != task.game], shared, [task])
        if not runs:
            raise UserError("atc_study has no arms and no objectives, so there is nothing to run.")
        return runs

    def _online(self, arm: str, task: Task, seed: int) -> Run:
        """Each seed starts from weights of its own."""
        untrained = next(method for method in self.main.methods if method.name == "random")
        method = replace(untrained, name=arm, label=ATC_ARMS[arm], stem=arm, frozen=arm == "decoupled")
        unused = "updates" if arm == "initialised" else "initial_updates"
        contrast = None if arm == "ppo" else self.settings.atc_study.online.model_copy(update={unused: 0})
        if contrast:
            _check_schedule(contrast, PPO_SCENARIO.settings_in(self.settings), arm)
        self.arms["online"] = self.main
        own = {"contrast": contrast, "augmentation": self.settings.augmentation} if contrast else {}
        run = self.main.run("online_ppo", method, task, seed, seed, **own)
        return replace(run, variant="online", pretrain_seed=0)

    def _frozen(
        self, variant: str, games: list[str], entries: list[str], tasks: list[Task], backbone: str | None = None
    ) -> list[Run]:
        changes = {"games": {"pretrain": games}}
        arm = self.arms[variant] = Arm(variant, overridden(self.settings, changes, "atc_study"), self.data)
        arm.methods = [self._for_its_updates(method, arm) for method in arm.methods if not method.kept_from]
        if backbone:
            arm.methods = [
                replace(each, model=each.model.model_copy(update={"backbone": backbone})) for each in arm.methods
            ]
        return arm.runs(("online_ppo",), tuple(entries), tasks)

    def _for_its_updates(self, method: Method, arm: Arm) -> Method:
        """The study counts updates, however much data there is."""
        if not method.objective:
            return method
        atc = self.settings.atc_study
        updates = atc.atc_updates if method.stem == "atc_residual" else atc.rival_updates
        rows = sum(job.spec.model_dump()["rows"] for job in arm.pretrain_slices())
        training = {"epochs": updates * method.training.batch_size / rows, "stop_epoch": None}
        return replace(method, training=method.training.model_copy(update=training))

    def shown_in(self, figure: str) -> list[Run]:
        """Plain PPO stands beside every comparison. The attention maps are of the first seed."""
        atc = self.settings.atc_study
        plain = [run for run in self.runs if run.variant == "online" and run.method.name == "ppo"]
        if figure == "attention":
            first = (self.settings.seeds[0], self.settings.pretrain.seeds[0])
            return [
                run
                for run in self.runs
                if run.variant in ("online", "own_game")
                and (run.seed, run.pretrain_seed) == (first[0], 0 if run.variant == "online" else first[1])
            ]
        if figure == "arms":
            return [run for run in self.runs if run.variant == "online"]
        if figure == "objectives":
            chosen = [run for run in self.runs if run.variant == "own_game" and atc.objectives]
        elif "all_games" in self.arms:
            entry = spelt_right(self.settings, str(atc.multi_game))
            chosen = [run for run in self.runs if run.variant != "online" and run.method.entry == entry]
        else:
            chosen = []
        return plain + chosen if chosen else []

    def figures(self) -> dict[str, list[Job]]:
        """Those that these settings can fill, and the jobs that each needs."""
        figures = {name: [run.job for run in self.shown_in(name)] for name in FIGURES}
        figures["attention"] = [
            run.job if run.variant == "online" else run.job.inputs["encoder"][0] for run in self.shown_in("attention")
        ]
        return {name: jobs for name, jobs in figures.items() if jobs}


def atc_jobs(settings: Settings) -> JobTable:
    """None where the study's settings are wrong: its own targets report that, and the others need not stop."""
    try:
        return AtcStudy(settings).jobs
    except UserError:
        return JobTable()
