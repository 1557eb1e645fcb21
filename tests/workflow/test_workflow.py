"""The whole `test` scale, run once, and what makes it run again."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import time

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from atari_pb import load_encoder
from atari_pb.files import read_tensor_header
from atari_pb.report.receipts import claim
from tests.support.made_up import contents
from tests.support.studies import ROOT, Project, cli, read_csv

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_starts")]

COSTLY = {
    "download",
    "slice",
    "record_teacher",
    "cut",
    "train_agent",
    "pretrain",
    "initialise",
    "offline_bc",
    "online_rl",
    "online_ppo",
    "measure",
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("a folder's name"), {"scale": "test"})
    project.output = project.run("all", "probes", "atc", "--cores", "all")
    return project


@pytest.fixture
def copied(finished, tmp_path):
    """The results on another machine: no .snakemake/, and no slices."""
    shutil.copytree(
        finished.results,
        tmp_path / "results",
    )
    shutil.rmtree(tmp_path / "results" / "slices")
    return Project(tmp_path, finished.config)


def costly(planned):
    return {rule: count for rule, count in planned.items() if rule in COSTLY}


def test_it_makes_everything_that_the_paper_reports(finished):
    assert "Atari-PB at scale test" in finished.output
    for name in (f"fig{number}.{kind}" for number in (2, 4, 5, 6, 7, 8, 9, 10, 11, 12) for kind in ("pdf", "png")):
        assert (finished.results / "figures" / name).stat().st_size > 5000
    for number in range(19, 34):
        assert "Scale: test" in (finished.results / "tables" / f"table{number}.tex").read_text()
        assert "The paper's numbers" in (finished.results / "published" / "tables" / f"table{number}.csv").read_text()
    assert len(read_csv(finished.results / "tables" / "probes.csv")) == 3 * 3 + 1


def test_it_makes_the_atc_study(finished):
    for name in ("arms", "objectives", "fig13", "shift", "attention"):
        assert (finished.results / "atc" / "figures" / f"{name}.png").stat().st_size > 5000
    rows = read_csv(finished.results / "atc" / "tables" / "scores.csv")
    # One chance of a shift is the usual one, whose run is shared.
    assert len({row["file"] for row in rows}) + 2 == len(rows) == 2 * (4 + 2 + 3 + 2)
    assert {row["seen_in_pretraining"] for row in rows if row["variant"] == "held_out"} == {"False"}
    assert all(row["normalized"] for row in rows)


def test_scores_are_the_runs_means_between_the_measured_normalisers(finished):
    rows = read_csv(finished.results / "tables" / "scores.csv")
    assert ",".join(rows[0]).startswith("scenario,distribution,variant,method,game,seed,score,normalized,pretrain_seed")
    assert len(rows) == 2 * 3 * 3 + 2 + 5 * 3
    random, teacher = (
        json.loads(next(finished.results.glob(f"references/Pong/{kind}-*")).read_text())["score"]
        for kind in ("random", "teacher")
    )
    for row in rows:
        episodes = json.loads((finished.results / row["file"]).read_text())["episodes"]
        assert float(row["score"]) == sum(episode["score"] for episode in episodes) / len(episodes)
        if row["game"] == "Pong":
            assert float(row["normalized"]) == pytest.approx((float(row["score"]) - random) / (teacher - random))
            assert (episodes[0]["length"], episodes[0]["cut_off"]) == (250, True)
    assert {row["iqm_low"] for row in read_csv(finished.results / "tables" / "summary.csv")} == {""}


def test_an_encoder_says_what_made_it_and_tensorboard_reads_its_log(finished):
    path = next(finished.results.glob("encoders/atc-*"))
    header = read_tensor_header(path)
    assert (len(header["slices"]), header["settings"]["seed"], sorted(header["versions"])) == (
        4,
        0,
        ["ale-py", "atari_pb", "torch"],
    )
    assert not load_encoder(path).training
    tensorboard = EventAccumulator(str(finished.results / "logs" / "tensorboard" / "encoders" / path.stem)).Reload()
    assert tensorboard.Scalars("held_out_loss")[-1].value == pytest.approx(header["history"][-1]["held_out_loss"])


def test_a_job_can_be_run_again_by_hand_from_its_log_with_the_same_bytes(finished, copied):
    shutil.copytree(finished.results / "slices", copied.results / "slices")
    run = next(copied.results.glob("runs/offline_bc/Pong/atc-*"))
    before = run.read_bytes()
    run.unlink()
    line = (copied.results / "logs" / run.relative_to(copied.results).with_suffix(".log")).read_text().splitlines()[1]
    subprocess.run(line, shell=True, cwd=copied.folder, check=True, capture_output=True)
    assert run.read_bytes() == before


def test_the_page_needs_no_other_file_and_has_a_clip(finished):
    page = (finished.results / "report.html").read_text()
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page)
    assert Image.open(io.BytesIO(base64.b64decode(re.search(r'data:image/gif;base64,([^"]+)', page)[1]))).n_frames > 1
    assert page.count("<figure>") == len(list(finished.results.glob("figures/*.png"))) + 2


def test_status_knows_a_finished_study(finished, monkeypatch, capsys):
    monkeypatch.chdir(finished.folder)
    cli("status")
    cli("status", "atc")
    printed = capsys.readouterr().out
    assert [done == total for done, total in re.findall(r"has (\d+) of (\d+) jobs done", printed)] == [True, True]
    assert "The report is results/report.html" in printed
    assert "Failed" not in printed


def test_snakemakes_own_report_and_lint(finished):
    finished.run("--report", "snakemake.html")
    assert "fig4" in (finished.folder / "snakemake.html").read_text()
    assert "Congratulations" in finished.run("--lint")


def shuffle_times(folder):
    for number, path in enumerate(sorted(folder.rglob("*"))):
        os.utime(path, (time.time() + (number * 7919) % 2000 - 1000,) * 2)


def test_running_again_does_nothing_here_or_in_a_copy_whatever_its_file_times(finished, copied):
    shuffle_times(copied.results)
    assert finished.planned() == copied.planned("all", "probes", "atc") == {}


def test_a_fresh_checkout_with_new_comments_and_touched_slices_reruns_nothing(finished, tmp_path):
    cli("init", tmp_path)
    for path in (tmp_path / "config.yaml", *tmp_path.glob("rules/*.smk")):
        path.write_text(path.read_text() + "\n# a comment\n")
    for path in finished.results.rglob("*.slice"):
        os.utime(path, (time.time() + 100,) * 2)
    assert Project(finished.folder, finished.config, root=tmp_path).planned() == {}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"report": {"bootstrap_reps": 300}}, {}),
        ({"method_settings": {"mae": {"lr": 1}}}, {}),
        ({"seeds": [0, 1]}, {"offline_bc": 25, "online_rl": 10, "record_teacher": 2 * 3, "cut": 2}),
        (
            {"methods": ["random", "atc", "bc", "curl"]},
            {"pretrain": 1, "offline_bc": 3, "online_rl": 3, "record_teacher": 6 + 2 * 2, "cut": 2},
        ),
        (
            {"games": {"finetune": ["Breakout", "Pong", "Surround", "Bowling"]}},
            {"offline_bc": 8, "online_rl": 3, "record_teacher": 2, "measure": 3},
        ),
    ],
)
def test_a_change_runs_its_own_jobs_alone_after_the_slices_were_purged(copied, overrides, expected):
    """Each game to fine-tune on has two slices: the demonstrations, and those that are held out."""
    before = (copied.results / "settings.json").read_bytes()
    planned = copied.planned(**overrides)
    assert costly(planned) == expected
    assert planned["report"] == 1
    assert (copied.results / "settings.json").read_bytes() == before


def test_figures_follow_the_config_there_and_back(finished, copied):
    summary = copied.results / "tables" / "summary.csv"
    before = contents(summary.parent)
    shuffle_times(copied.results)
    copied.run("results/tables/summary.csv", methods=["atc"])
    assert {row["method"] for row in read_csv(summary)} == {"atc"}
    assert list(contents(summary.parent)) == ["scores.csv", "summary.csv", "summary.tex"]
    # Every run is finished, so the page's job draws all.
    assert "rule table" not in copied.run()
    assert contents(summary.parent) == {name: text for name, text in before.items() if not name.startswith("probes")}
    assert (copied.results / "report.html").read_bytes() == (finished.results / "report.html").read_bytes()


def test_a_workflow_does_not_start_a_report_where_another_is_making_one(copied):
    before = contents(copied.results / "tables")
    with claim(copied.results):
        refused = copied.attempt("results/tables/summary.csv", methods=["atc"])
    assert refused.returncode != 0
    assert "Another command is making its report" in refused.stdout.splitlines()[-1]
    assert "Traceback" not in refused.stdout
    assert contents(copied.results / "tables") == before
    assert not list(copied.folder.glob(".snakemake/locks/*"))


def test_forcing_restores_the_inputs_of_what_is_forced_and_of_nothing_else(copied):
    encoder = next(copied.results.glob("encoders/atc-*")).relative_to(copied.folder)
    assert costly(copied.planned("results/figures/fig4.pdf", "--force")) == {}
    redone = {"pretrain": 1, "offline_bc": 3, "online_rl": 3, "record_teacher": 6 + 2 * 2, "cut": 2}
    assert costly(copied.planned("all", "--forcerun", str(encoder))) == redone


def test_a_partial_run_is_reported_with_what_is_missing(copied, monkeypatch, capsys):
    for path in (
        *copied.results.glob("runs/*/Pong/atc-*"),
        *copied.results.glob("references/Surround/random-*"),
        *copied.results.glob("encoders/atc-*"),
    ):
        path.unlink()
    monkeypatch.chdir(copied.folder)
    cli("report")
    assert "22 of 35 runs at scale test" in capsys.readouterr().out
    rows = read_csv(copied.results / "partial" / "tables" / "summary.csv")
    assert {
        (row["iqm"], row["missing"]) for row in rows if (row["method"], row["distribution"]) == ("atc", "near_ood")
    } == {("", "1")}
    assert "This report is partial" in (copied.results / "partial" / "report.html").read_text()


def test_plan_counts_what_a_dry_run_counts(copied, monkeypatch, capsys):
    monkeypatch.chdir(copied.folder)
    cli("plan", "results/figures/fig4.pdf", "--scale", "test", "--config", "methods=[atc, spr]")
    rows = re.findall(r"^(\w+) +(\d+) +[\d.]+$", capsys.readouterr().out, re.MULTILINE)
    planned = costly(copied.planned("results/figures/fig4.pdf", methods=["atc", "spr"]))
    assert {rule: int(count) for rule, count in rows} == planned | {"total": sum(planned.values())}


def test_doctor_finds_a_missing_gpu_and_stray_resume_state(copied, monkeypatch, capsys):
    (copied.results / "resume" / "old").mkdir(parents=True)
    (copied.results / "resume" / "old" / "state.safetensors").touch()
    monkeypatch.chdir(copied.folder)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    for needs_gpu, status in (("false", "0"), ("true", "1")):
        with pytest.raises(SystemExit, match=status):
            cli("doctor", "--scale", "test", "--config", f"jobs={{needs_gpu: {needs_gpu}}}")
    printed = capsys.readouterr().out
    assert "FAIL  GPU" in printed
    assert "1 unfinished jobs of other settings" in printed


def test_the_slurm_profile_means_the_paper_scale(tmp_path):
    small = {"methods": ["bc"], "ablations": [], "games": {"pretrain": ["Boxing"], "finetune": ["Boxing"]}}
    output = Project(tmp_path, small).run(
        "encoders", "-n", "--profile", str(ROOT / "profiles" / "slurm"), "--config", "jobs={threads: 64}"
    )
    assert "Atari-PB at scale paper" in output
    assert "threads: 64" in output
    assert "gpu=1" in output
