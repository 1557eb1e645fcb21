"""A researcher's whole job, from an installed wheel and outside the checkout."""

import json
import os
import subprocess
import sys
import venv
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from atari_pb import load_encoder, open_slice
from atari_pb.config.active_settings import settings_in
from atari_pb.files import read_json, read_tensor_header
from atari_pb.models.backbones import build_backbone
from atari_pb.report.report_data import ReportData, draw
from atari_pb.report.reports import Reports
from atari_pb.scenarios.open_data import SHIPPED
from atari_pb.scenarios.open_data.action_log import read_log
from atari_pb.study.study import Study
from atari_pb.suites.atari.games import OBSERVATIONS
from tests.support.studies import ROOT, read_csv

pytestmark = pytest.mark.slow

ONE_GAME = "scenarios: [offline_bc]\ngames: {finetune: [Pong]}\nmode_change: {games: []}\nablations: []\n"
OWN_EVERYTHING = """
scale: test
datasets: {mine: {layout: npz, location: data/mine}}
model: {backbone: "examples/small_vit.py:build", arguments: {width: 16, depth: 1}}
pretrain: {dataset: mine}
methods: [random, atc, vicreg]
method_settings:
  vicreg: {objective: examples/vicreg.py, label: VICReg, width: 16}
compute: {micro_batch: 8}
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    environment = folder / "venv"
    venv.create(environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", *folder.glob("*.whl")], check=True, capture_output=True)
    # The dependencies are borrowed. Their folder's own .pth files, and so the checkout, stay out.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(Path(torch.__path__[0]).parent))
    (environment / "bin" / "snakemake").write_text(f'#!/bin/sh\nexec "{environment}/bin/python" -m snakemake "$@"\n')
    (environment / "bin" / "snakemake").chmod(0o755)
    variables = os.environ | {"PATH": f"{environment / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": ""}

    def run(line, where):
        result = subprocess.run(line, shell=True, cwd=where, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-4000:]
        return result.stdout

    assert run("python -c 'import atari_pb; print(atari_pb.__file__)'", folder).startswith(str(environment))
    return run


def tutorial(language):
    """The blocks of the tutorial's section on adding an objective."""
    section = (ROOT / "docs" / "tutorial.md").read_text().split("\n## Add an objective")[1].split("\n## ")[0]
    return [block.split("```")[0] for block in section.split(f"```{language}\n")[1:]]


def figure_4(study):
    """Its labels, and all its text."""
    assert (study / "results" / "figures" / "fig4.pdf").exists()
    with chdir(study):
        reports = Reports(Study(settings_in(read_json(Path("results/settings.json")))))
        figure = draw(fig4 := reports.output("figures/fig4"), ReportData(reports.study, fig4.runs))
    return [label.get_text() for label in figure.axes[0].get_xticklabels()], (
        study / "results" / "figures" / "fig4.caption.txt"
    ).read_text()


def test_the_tutorial_as_it_is_written_with_an_encoder_beside_it(shell, tmp_path):
    start, check, run = tutorial("sh")
    shell(start, tmp_path)
    study = tmp_path / "study"
    torch.save({"backbone": build_backbone("nature_cnn", OBSERVATIONS).state_dict()}, study / "their weights.pth")
    foreign = {"encoder": "their weights.pth", "label": "=R&D <their_net>"}
    (study / "mine.yaml").write_text(
        tutorial("yaml")[0].replace("[time_order]", "[time_order, their_net]")
        + f"  their_net: {json.dumps(foreign)}\n"
        + ONE_GAME
    )
    shell(check, study)
    shell(run, study)
    shell("snakemake --cores all --configfile mine.yaml --config scale=test", study)
    methods = [
        row["method"] for row in read_csv(study / "results" / "tables" / "summary.csv") if row["variant"] == "main"
    ]
    assert methods == ["random", "atc", "time_order", "their_net"]
    source = read_tensor_header(next(study.glob("results/encoders/own_timeorder-*")))["source"]
    assert source == (ROOT / "examples" / "time_order.py").read_text()
    page = (study / "results" / "report.html").read_text()
    assert "=R&amp;D &lt;their_net&gt;" in page
    assert "<their_net>" not in page
    assert "'=R&D <their_net>" in read_csv(study / "results" / "tables" / "table20.csv")[0]
    assert figure_4(study)[0] == ["Random (79.9k)", "ATC (79.9k)", "*Time order (79.9k)", "*=R&D <their_net> (78k)"]


def test_the_shipped_logs_replay_from_the_wheel_and_a_changed_action_is_caught(shell, tmp_path):
    shell("atari-pb init study", tmp_path)
    config = "scale=open methods=random 'games={finetune: [Pong]}' 'offline_bc={runs: [2], rows: 1000}'"
    shell(f"snakemake slices --cores 1 --config {config}", tmp_path / "study")
    (made,) = map(open_slice, tmp_path.glob("study/results/slices/Pong/*-run2-*.slice"))
    log = read_log(SHIPPED / (name := made.header["settings"]["log"]["name"]))
    assert made.header["sha256"] == log.replay(1000).opened().header["sha256"]

    installed = Path(shell("python -c 'from atari_pb.scenarios.open_data import *; print(SHIPPED)'", tmp_path).strip())
    replace(log, actions=[*log.actions[:700], log.actions[700] ^ 1, *log.actions[701:]]).save(installed / name)
    failed = shell(f"! snakemake slices --cores 1 --config {config} 2>&1", tmp_path / "study")
    assert "transitions 500 to 999 differ from those that were logged" in failed
    assert list(tmp_path.glob("study/results/slices/Pong/*-run2-*.slice")) == [made.path]


def test_own_data_an_own_backbone_and_a_whole_batch_loss_reach_figure_4(shell, tmp_path):
    shell("atari-pb init study", tmp_path)
    study = tmp_path / "study"
    shell("python examples/record_npz.py data/mine Boxing Breakout --steps 150", study)
    (study / "mine.yaml").write_text(OWN_EVERYTHING + ONE_GAME)
    shell("snakemake results/figures/fig4.pdf --cores all --configfile mine.yaml", study)

    labels, note = figure_4(study)
    assert labels == ["Random (16.4k)", "ATC (16.4k)", "*VICReg (16.4k)"]
    assert "mine" in note
    assert "model.backbone=small_vit.py:build" in note
    files = list(study.glob("results/encoders/*.safetensors"))
    assert sorted(sum(piece["rows"] for piece in read_tensor_header(file).get("slices", [])) for file in files) == [
        0,
        300,
        300,
    ]
    networks = [load_encoder(file, code=study / "examples" / "small_vit.py") for file in files]
    assert len({network.network.patches.weight.sum().item() for network in networks}) == 3
    used = {
        json.loads(run.read_text())["encoder"]["sha256"] for run in study.glob("results/runs/offline_bc/Pong/*.json")
    }
    assert used == {read_tensor_header(file)["sha256"] for file in files}
