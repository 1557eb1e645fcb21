"""Makes the fixture of a release. It runs on that release's code, with which it shares only this folder:

git worktree add /tmp/old fcb1b18 && OMP_NUM_THREADS=1 PYTHONPATH=/tmp/old python tests/released/make_fixture.py fcb1b18

Each release's own version of this script made its fixture. The one for 0706de2 is in fcb1b18.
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

from atari_pb.study.layers import load_settings, read_yaml
from atari_pb.study.planner import Planner
from canary import canary

from atari_pb.cli import main
from tests.support import mirrors

HERE = Path(__file__).resolve().parent
NETWORK = "from torch import nn\n\n\ndef build():\n    return nn.Sequential(nn.Conv2d(4, 4, 14, 14), nn.Dropout(0.1))\n"
STOPPED_EARLY = """
import itertools, runpy, sys
from atari_pb.training.resume import Resume
asked, after = itertools.count(1), int(sys.argv.pop(1))
Resume.stop_signal = property(lambda self: 15 if next(asked) >= after else 0, lambda self, value: None)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
STOPS = {"pretrain": 3, "offline_bc": 6, "online_rl": 55, "online_ppo": 3, "train_agent": 50}


def planned(**overrides):
    flow = Planner(load_settings(Path(), overrides | {"jobs": {"fork_server": False}}), cluster=False)
    _ = flow.reports.probes
    return flow, {**flow.study.jobs, **flow.reports_of("atc").study.jobs}


def make(flow, job, stop=False):
    if not job.path.exists():
        for parent in job.parents():
            make(flow, parent)
        python, _, *arguments = command = shlex.split(flow.command(job))
        if stop:
            assert subprocess.run([python, "-c", STOPPED_EARLY, str(STOPS[job.rule]), *arguments]).returncode == 143
            shutil.copytree("results/resume", "stopped", dirs_exist_ok=True)
            shutil.rmtree("results/resume")
            if (logs := job.path.with_suffix("")).exists():  # an agent's open logs belong to its state
                shutil.move(logs, Path("stopped") / "open logs")
        subprocess.run(command, check=True)


os.chdir(tempfile.mkdtemp())
main(["init", "."])
shutil.copy(HERE / "study.yaml", "study.yaml")
Path("net.py").write_text(NETWORK)
mirrors.write_dqn_replay(
    Path("mirror"), mirrors.joined(mirrors.made_up_episodes([30, 40]), padding=3), game="Pong", checkpoint=50
)
shutil.copytree(HERE / "own", "own")
study = read_yaml(Path("study.yaml"))
flow, jobs = planned(**study)
others, more = planned(
    **study | {"methods": ["random"], "scenarios": ["offline_bc"], "games": {"finetune": ["Pong", "Surround"]}}
)
for job in more.values():
    if job.rule == "train_agent":
        make(others, job, stop=True)
for job in jobs.values():
    wanted = job.name.startswith(("atc-", "decoupled-")) or (job.rule, job.name[:15]) == (
        "offline_bc",
        "random-unfrozen",
    )
    make(flow, job, stop=wanted and job.rule in STOPS)
for job in more.values():
    make(others, job)
snakemake = [sys.executable, "-m", "snakemake", "results/tables/scores.csv", "--configfile", "study.yaml"]
subprocess.run(snakemake, check=True)
for left_out in (".snakemake", "results/logs"):
    shutil.rmtree(left_out)
names = {
    scale: sorted(path.relative_to("results").as_posix() for path in planned(scale=scale)[1])
    for scale in ("paper", "single_gpu", "quick", "small", "demo")
}
names["own"] = sorted(
    path.relative_to("results").as_posix() for path in planned(**read_yaml(Path("own/study.yaml")))[1]
)
Path("pinned.json").write_text(json.dumps({"canary": canary(), "names": names}))
for cache in list(Path().rglob("__pycache__")):
    shutil.rmtree(cache)
with tarfile.open(HERE / f"{sys.argv[1]}.tar.xz", "w:xz") as archive:
    archive.add(".")
