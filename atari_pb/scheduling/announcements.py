"""The workflow's start-up summary and its progress bar."""

import sys
import textwrap
import time
from collections.abc import Iterator
from datetime import timedelta

from atari_pb.scenarios import SCENARIOS
from atari_pb.study.study import Study
from atari_pb.wording import counted

_WIDTH = 100


def _sentences(study: Study) -> Iterator[str]:
    main = [run for run in study.runs if run.variant == "main" and run.task.mode is None]
    if pretrained := {run.encoder for run in main if run.encoder.inputs.get("slices")}:
        games = counted(len(study.main.pretraining.games), "game")
        yield f"Pre-training: {counted(len(pretrained), 'encoder')}, on {games}."
    for name in dict.fromkeys(run.scenario for run in main):
        runs = [run for run in main if run.scenario == name]
        labels, tasks = list(dict.fromkeys(run.method.label for run in runs)), {run.task.game for run in runs}
        limited = len(labels) < len(study.main.methods)
        methods = f"only {', '.join(labels)}" if limited else counted(len(labels), "method")
        where = ", ".join(sorted(tasks)) if len(tasks) <= 8 else counted(len(tasks), "game")
        seeds = counted(len({run.seed for run in runs}), "seed")
        yield f"{SCENARIOS[name].label}: {methods}; in {where}; with {seeds}."
    if others := len(study.runs) - len(main):
        yield f"Ablations and changed modes: {counted(others, 'run')}."


def what_will_run(study: Study, unchanged: bool) -> str:
    """Summarise the study. The scale's stated run time is shown only if its settings are `unchanged`."""
    takes = study.settings.takes if unchanged else None
    last = f"From scratch it takes {takes}." if takes else "`atari-pb plan` estimates how long it takes."
    lines = [*_sentences(study), f"{last} After Ctrl-C, the same command resumes."]
    return "\n".join(textwrap.fill(line, _WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines)


class ProgressLine:
    """A progress bar that redraws on a terminal. In a file, it prints at most one line a minute."""

    def __init__(self) -> None:
        self._started = self._printed = time.monotonic()

    def show(self, done: int, total: int) -> None:
        now, live = time.monotonic(), sys.stderr.isatty()
        if live or done == total or now - self._printed > 60:
            self._printed, filled = now, 30 * done // total
            elapsed = timedelta(seconds=round(now - self._started))
            line = f"[{'#' * filled:.<30}] {done:,} of {total:,} jobs, {elapsed} so far"
            print(line, end="\r" if live and done < total else "\n", file=sys.stderr, flush=True)
