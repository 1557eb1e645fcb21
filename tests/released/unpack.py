import tarfile
from pathlib import Path

from atari_pb.config.loading import load_settings, read_yaml
from atari_pb.scheduling.planner import Planner

OTHER_GAMES = {"methods": ["random"], "scenarios": ["offline_bc"], "games": {"finetune": ["Pong", "Surround"]}}


RELEASES = ("0706de2", "fcb1b18")


def unpack(folder, release="0706de2"):
    """What `atari-pb init` wrote at that commit, with a study that was run there and states that stopped half way."""
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def planned(**overrides):
    """From the old config.yaml in the working folder: the planner, and all its jobs by their path."""
    planner = Planner(load_settings(Path(), overrides), cluster=False)
    _ = planner.study.probes
    return planner, {**planner.study.jobs, **planner.reports_of("atc").study.jobs}


def held_out_slices(planner):
    """The slices for held-out accuracy, which no release up to 0.3 made."""
    return {job for run in planner.study.runs for job in run.job.inputs.get("held_out", ())}


def stored_jobs():
    study = read_yaml(Path("study.yaml"))
    both = (planned(**study), planned(**study | OTHER_GAMES))
    # Those releases normalised cut episodes of downloaded games without measuring a random agent.
    added = {
        each.random for planner, _ in both for each in planner.study.normalisers.values() if each.source == "borrowed"
    }
    added |= {job for planner, _ in both for job in held_out_slices(planner)}
    return {path: (planner, job) for planner, jobs in both for path, job in jobs.items() if job not in added}
