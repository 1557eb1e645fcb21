"""Small studies, slices and commands for tests."""

import csv
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml

from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.cli import main
from atari_pb.config.loading import load_settings
from atari_pb.config.methods import resolve_methods
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.specs.jobs import EmulatorSpec, TeacherSpec
from atari_pb.specs.protocol import Augmentation
from atari_pb.specs.site import Compute
from atari_pb.specs.validation import merged
from atari_pb.study.study import Study
from atari_pb.suites.recording import record_teacher
from atari_pb.training.contract import trial_spec
from atari_pb.training.devices import Hardware
from atari_pb.training.workspace import Workspace

ROOT = Path(__file__).parents[2]
OBJECTIVES = [name for name, method in BUILT_IN.items() if method.objective]
ONE_RUN = {
    "scale": "test",
    "methods": ["bc"],
    "scenarios": ["offline_bc"],
    "games": {"pretrain": ["Breakout"], "finetune": ["Breakout"]},
    "ablations": [],
    "mode_change": {"games": []},
}


def study(scale="test", **overrides):
    return Study(load_settings(ROOT, {"scale": scale, **overrides}))


@cache
def method(name, scale="test"):
    model = {"backbone": "tiny_cnn"} if scale == "test" else {}
    return resolve_methods(load_settings(ROOT, {"scale": scale, "methods": [name], "model": model}))[0]


def trial(name, scale="test", batch_size=16):
    return trial_spec(method(name, scale).encoder_spec(Augmentation(shift=4, intensity=0.05)), batch_size)


def on_cpu(**compute):
    return Workspace(Compute(device="cpu", **compute))


def cpu(**compute):
    return Hardware(Compute(device="cpu", **compute))


def teacher_slice(game, rows, max_steps=None, epsilon=0.1):
    emulator = EmulatorSpec(game=game, preset="dopamine", max_steps=max_steps or rows)
    return record_teacher(TeacherSpec(emulator=emulator, run=1, checkpoint=1, rows=rows, epsilon=epsilon))


def numbered_slice(rewards, ends, game="Breakout", starts_episode=True, tail_return=None):
    """Frame t is filled with t + 1. `ends[t]` is "" inside an episode, "ended" or "cut"."""
    rows = len(rewards)
    writer = SliceWriter(game)
    writer.starts_episode, writer.tail_return = starts_episode, tail_return
    frames = np.broadcast_to(np.arange(1, rows + 1, dtype=np.uint8)[:, None, None], (rows, 84, 84))
    ends = np.array(ends)
    writer.add(Transitions(frames, np.arange(rows) % 4, np.array(rewards), ends == "ended", ends == "cut"))
    return writer


def cli_error(*arguments):
    """The message with which the command refuses."""
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    assert str(stopped.value.code).startswith("error: ")
    return stopped.value.code


def cli(*arguments):
    main(list(map(str, arguments)))


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


class Project:
    """The real workflow, run in a folder of its own."""

    def __init__(self, folder, config=ONE_RUN, root=ROOT):
        self.folder, self.config, self.root = Path(folder), config, root
        self.results = self.folder / "results"
        self.folder.mkdir(parents=True, exist_ok=True)

    def command(self, *arguments, **overrides):
        (self.folder / "overrides.yaml").write_text(yaml.safe_dump(merged(self.config, overrides)))
        snakefile = ["--snakefile", str(self.root / "Snakefile"), "--configfile", "overrides.yaml"]
        return [sys.executable, "-m", "snakemake", *arguments, *snakefile]

    def attempt(self, *arguments, env=None, **overrides):
        return subprocess.run(
            self.command(*arguments, **overrides),
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )

    def run(self, *arguments, **overrides):
        result = self.attempt(*arguments, **overrides)
        assert result.returncode == 0, result.stdout[-6000:]
        return result.stdout

    def planned(self, *arguments, **overrides):
        """How many jobs of each rule a dry run would start."""
        output = self.run(*arguments, "--dry-run", "--quiet", "rules", **overrides)
        if "Job stats:" not in output:
            assert "Nothing to be done" in output, output
            return {}
        table = output.split("Job stats:")[1].strip().split("\n\n")[0].splitlines()[2:]
        return {name: int(count) for name, count in map(str.split, table) if name != "total"}


def names_in(reports, folder=""):
    """The names of a report's figures, of its tables, or of both."""
    return {output.name for output in reports.outputs.values() if output.section and output.folder.startswith(folder)}
