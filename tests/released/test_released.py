"""What each release stored still opens, and the same settings still give the same names and the same bits."""

import json
import re
import shutil
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from atari_pb import load_encoder, load_policy, open_slice
from atari_pb.config.loading import read_yaml
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.jobs import ENCODER_SPECS, SLICE_SPECS, check_name_fits
from atari_pb.study.imports import imported_as
from tests.released.canary import canary
from tests.released.unpack import RELEASES, held_out_slices, planned, stored_jobs, unpack
from tests.support.jobs import make_here, state_path
from tests.support.studies import Project, cli

pytestmark = pytest.mark.usefixtures("quick_starts")

RUN_FIELDS = ("score", "episodes", "first_episode_actions", "curve", "settings", "rom_sha256", "score_by_action")
LAST_BITS = 1e-7  # the canary takes no optimiser step, and processors that agree on it can round one differently


@pytest.fixture(scope="module", params=RELEASES)
def old(request, tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release") / request.param, request.param)


@pytest.fixture
def here(old, tmp_path, monkeypatch):
    shutil.copytree(old, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def pinned(old):
    return json.loads((old / "pinned.json").read_text())


def rounds_alike(old):
    return canary() == pinned(old)["canary"]


def skip_unless_bits_were_compared(old):
    if not rounds_alike(old):
        pytest.skip(
            f"this machine rounds otherwise than that of {old.name}: the files are close, but bits were not compared"
        )


def as_known_to(old, new):
    """Less the settings that were added since. The file has its old name only if those are at their defaults."""
    return {key: as_known_to(old[key], new[key]) for key in old} if isinstance(old, dict) else new


def assert_same(old, path):
    """On a machine that rounds otherwise, weights are close, and episodes may part."""
    exact, theirs = rounds_alike(old), old / path
    if old.name == "0706de2":
        theirs = old / re.sub("theirs(-imported)?", "foreign", str(path))
    if path.suffix == ".slice":
        ours, theirs = (open_slice(each) for each in (path, theirs))
        for field in ("frames", "actions", "rewards", "terminals", "truncations", "starts_episode", "tail_return"):
            assert np.array_equal(getattr(ours, field), getattr(theirs, field)) or (not exact and "agent" in str(path))
    elif path.suffix == ".safetensors":
        ours, theirs = (safetensors.torch.load_file(each) for each in (path, theirs))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=LAST_BITS if exact else 0.02)
    elif path.suffix == ".png":
        assert np.array_equal(Image.open(path), Image.open(theirs)) or not exact
    else:
        ours, theirs = (json.loads(each.read_text()) for each in (path, theirs))
        ours["settings"] = as_known_to(theirs.get("settings"), ours.get("settings"))
        fields = (*RUN_FIELDS, "games", "checkpoint") if exact else ("settings",)
        assert {key: ours.get(key) for key in fields} == {key: theirs.get(key) for key in fields}, path


def without_held_out(planner, jobs):
    added = {job.path for job in held_out_slices(planner)}
    return {path: job for path, job in jobs.items() if path not in added}


def assert_kept(now, then, renamed=0):
    """A probe's name follows the list of games. Scores on cut episodes or a user's data need a random agent too."""
    now, then = ({name for name in names if not name.startswith("probes/")} for names in (now, then))
    assert len(then - now) <= renamed
    assert [name for name in now - then if not (name.startswith("references/") and "/random-" in name)] == []


@pytest.mark.parametrize("scale", ["paper", "single_gpu"])
@pytest.mark.slow
def test_every_file_of_the_whole_dag_has_its_name(old, here, scale):
    jobs = without_held_out(*planned(scale=scale))
    now, then = sorted(path.relative_to("results").as_posix() for path in jobs), pinned(old)["names"][scale]
    if old.name == "0706de2":  # its ATC study's encoders made too few updates, so they and their runs have new names
        corrected = re.compile(r"/(atc_residual|st_dim|vae_t|inverse|pixel_control)-")
        assert not set(filter(corrected.search, now)) & set(then)
        now, then = (list(filterfalse(corrected.search, names)) for names in (now, then))
    assert_kept(set(now), set(then))
    for path, job in jobs.items():
        if isinstance(job.spec, SLICE_SPECS + ENCODER_SPECS) and job.rule != "download":
            check_name_fits(path, job.spec.model_dump(mode="json"), [type(job.spec)])


@pytest.mark.parametrize("old", ["fcb1b18"], indirect=True)
@pytest.mark.parametrize("study", ["quick", "small", "demo", "own"])
@pytest.mark.slow
def test_the_other_scales_and_a_users_settings_keep_their_names(old, here, study):
    jobs = without_held_out(*planned(**read_yaml(Path("own/study.yaml")) if study == "own" else {"scale": study}))

    def follows_a_function(job):
        """Such a network is named by what it does, unless its file is there."""
        return imported_as(job) or any(map(follows_a_function, job.parents()))

    now = {path.relative_to("results").as_posix(): job for path, job in jobs.items()}
    then = set(pinned(old)["names"][study])
    renamed = {name for name, job in now.items() if follows_a_function(job)}
    assert_kept(set(now) - renamed, then, len(renamed))


@pytest.mark.parametrize("old", ["fcb1b18"], indirect=True)
def test_a_kept_policy_opens_and_acts(old, here):
    run = next(Path("results/runs/offline_bc/Breakout").glob("atc-*"))
    assert load_policy(run)(np.zeros((4, 84, 84), np.uint8)) in range(4)


@pytest.mark.slow
def test_every_stored_file_opens_under_its_name(here):
    jobs = stored_jobs()
    assert [path for path in jobs if not path.exists()] == []
    opened = 0
    for path, (_, job) in jobs.items():
        if path.suffix == ".slice":
            opened += len(open_slice(path).frames[:]) == job.spec.rows
        elif path.parent.name == "encoders":
            opened += load_encoder(path, "net.py")(torch.zeros(1, 4, 84, 84)).dim() == 4
        elif path.parts[1] in ("runs", "references"):
            opened += len(read_run(path, job.spec)["episodes"]) == job.spec.play.episodes
    assert opened == 5 + 4 + 19 + 10


@pytest.mark.slow
def test_made_again_from_nothing_every_file_has_the_same_bits(old, here):
    jobs = stored_jobs()
    for folder in Path("results").iterdir():
        if folder.is_dir() and folder.name != "fingerprints":
            shutil.rmtree(folder)
    for planner, job in jobs.values():
        assert_same(old, make_here(planner, job))
    for path in (old / "results").glob("runs/*/*/*.safetensors"):
        assert_same(old, path.relative_to(old))
    skip_unless_bits_were_compared(old)


@pytest.mark.parametrize("slices", ["kept", "purged"])
@pytest.mark.slow
def test_each_stopped_job_goes_on_to_the_same_bits(old, here, capsys, slices):
    shutil.copytree("stopped", "results/resume")
    stopped = [(planner, job) for planner, job in stored_jobs().values() if state_path(planner, job).exists()]
    assert len(stopped) == 7
    if slices == "purged":
        shutil.rmtree("results/slices")
    for planner, job in stopped:
        job.path.unlink()
        if job.rule == "train_agent":
            shutil.copytree("stopped/open logs", job.path.with_suffix(""), dirs_exist_ok=True)
        assert_same(old, make_here(planner, job))
        assert "resuming from step" in capsys.readouterr().err
        if job.rule == "pretrain":  # a machine that rounds otherwise has made another encoder than the runs met
            shutil.copy(old / job.path, job.path)
    assert_same(old, next(Path("results/agents").rglob("checkpoint0.slice")))
    skip_unless_bits_were_compared(old)


@pytest.mark.slow
def test_jobs_of_today_take_the_old_files_as_inputs(old, here):
    for planner, job in stored_jobs().values():
        if job.rule in ("slice", "cut") or job.name.startswith(("agent-", "foreign-seed", "theirs-seed")):
            job.path.unlink()
            assert_same(old, make_here(planner, job))
    skip_unless_bits_were_compared(old)


@pytest.mark.parametrize("old", ["d1dd3c1"], indirect=True)
@pytest.mark.slow
def test_groups_that_were_stopped_half_way_go_on_after_an_upgrade(old, here, tmp_path):
    project = Project(tmp_path, read_yaml(Path("study.yaml")) | {"jobs": {"runs_per_job": 4}}, root=tmp_path)
    refused = project.attempt("-n")
    assert refused.returncode and refused.stdout.endswith("Run `atari-pb init --upgrade .`.\n")
    waiting = {path.stem: path.read_bytes() for path in project.results.glob("resume/runs/*/*/*.*")}
    assert len(waiting) == 2
    cli("init", "--upgrade", ".")
    project.run("results/tables/scores.csv")

    runs = {path.relative_to(project.results / "runs"): path for path in project.results.glob("runs/*/*/*")}
    assert runs.keys() == {path.relative_to("finished") for path in Path("finished").glob("*/*/*")}
    assert waiting.items() <= {(path.stem, path.read_bytes()) for path in runs.values()}
    logs = [log.read_text() for log in sorted(project.results.glob("logs/runs/*/*/*.log")) if not log.is_symlink()]
    assert [text.count("resuming from step") for text in logs] == [2, 4]
    assert not [path for path in project.results.glob("resume/**/*") if path.is_file()]
    skip_unless_bits_were_compared(old)
    for name, path in runs.items():
        ours, theirs = read_run(path), read_run("finished" / name)
        assert (ours["episodes"], ours["first_episode_actions"]) == (
            theirs["episodes"],
            theirs["first_episode_actions"],
        )
