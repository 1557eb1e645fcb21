"""Makes d1dd3c1.tar.xz, a folder whose groups of runs were stopped half way. It runs on that release's code:

git worktree add /tmp/old d1dd3c1 && OMP_NUM_THREADS=1 PYTHONPATH=/tmp/old python tests/released/make_stopped_groups.py
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from canary import canary

from atari_pb.cli import main
from atari_pb.config.loading import load_settings, read_yaml
from atari_pb.scheduling.planner import Planner

HERE = Path(__file__).resolve().parent
STUDY = """scale: test
methods: [atc]
baselines: []
seeds: [0, 1, 2, 3]
games: {pretrain: [Breakout], finetune: [Breakout]}
ablations: []
mode_change: {games: []}
emulator: {max_steps: 60}
model: {backbone: tiny_cnn, hidden: 8, latent: 4}
pretrain: {checkpoints: [10], rows: 60, batch_size: 8, held_out: {rows: 20}}
offline_bc: {rows: 60, batch_size: 8}
online_rl: {steps: 70, learning_starts: 40, atoms: 5, batch_size: 4, replay_size: 60}
play: {episodes: 2, epsilon: 0.2}
compute: {device: cpu, keep_policies: false}
jobs: {runs_per_job: 4, fork_server: false}
"""
# Offline BC has saved its last step, and is killed once two runs have played. Rainbow gets a signal at step 55.
STOPS = {
    "offline_bc": """
from atari_pb.scripts import fine_tune
Resume.timer_due, write = lambda self: True, fine_tune._write
fine_tune._write = lambda *given: write(*given) if next(count) <= 2 else os._exit(143)
""",
    "online_rl": "Resume.stop_signal = property(lambda self: 15 * (next(count) >= 55), lambda self, value: None)",
}
START = "import itertools, os, runpy, sys\nfrom atari_pb.training.resume import Resume\ncount = itertools.count(1)\n"
END = '\nrunpy.run_module(sys.argv.pop(1), run_name="__main__")'

os.chdir(tempfile.mkdtemp())
main(["init", "."])
Path("study.yaml").write_text(STUDY)
snakemake = [sys.executable, "-m", "snakemake", "results/tables/scores.csv", "--cores", "1"]
subprocess.run([*snakemake, "--configfile", "study.yaml", "--config", "jobs={fork_server: true}"], check=True)
shutil.move("results/runs", "finished")
planner = Planner(load_settings(Path(), read_yaml(Path("study.yaml"))), cluster=False)
for scenario, stop in STOPS.items():
    first = next(run.job for run in planner.study.runs if run.scenario == scenario)
    python, _, *arguments = shlex.split(planner.command(first))
    assert subprocess.run([python, "-c", START + stop + END, *arguments]).returncode == 143
for left_out in (".snakemake", "results/logs", "results/tables", *Path().rglob("__pycache__")):
    shutil.rmtree(left_out)
Path("pinned.json").write_text(json.dumps({"canary": canary()}))
with tarfile.open(HERE / "d1dd3c1.tar.xz", "w:xz") as archive:
    archive.add(".")
