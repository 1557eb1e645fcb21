"""The whole report: names that stay text, damaged side files, a user's encoder, and a suite that is not Atari."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from html import unescape

import matplotlib as mpl
import pytest
import yaml
from PIL import Image

from atari_pb import UserError
from atari_pb.config.active_settings import ActiveSettings
from atari_pb.files import sealed, stamp, write_json, write_text
from atari_pb.report import contents
from atari_pb.report.drawing.latex import SPELLINGS, latex_escape
from atari_pb.report.drawing.table import Table, save
from atari_pb.report.output import FigureOutput, Selection
from atari_pb.report.stored import Stored
from atari_pb.report.writer import Writer
from atari_pb.scheduling.report_jobs import ReportJobs
from atari_pb.specs.validation import merged
from tests.support.jobs import make_here, workflow
from tests.support.made_up import make_up, make_up_encoder
from tests.support.studies import ONE_RUN, ROOT, cli, names_in, read_csv

pytestmark = pytest.mark.usefixtures("quick_starts")

NET = "from widths import WIDTH\nimport torch\n\ndef build():\n    return torch.nn.Conv2d(4, WIDTH, 21, 21)\n"


def only(monkeypatch, *figures):
    """Drawing takes most of the time."""
    kept = [output for output in contents.OUTPUTS if not isinstance(output, FigureOutput) or output.name in figures]
    monkeypatch.setattr(contents, "OUTPUTS", kept)


def table_on(page, caption):
    table = page.split(f"<summary>{caption}")[1].split("</table>")[0]
    return [list(map(unescape, re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row))) for row in table.split("<tr>")[1:]]


def test_names_and_settings_stay_text(tmp_path, monkeypatch):
    only(monkeypatch)
    names = ["note", "1_000", "0.000114", "nan"]
    own = {name: {"like": "bc", "label": name, "lr": 0.000114 + n} for n, name in enumerate(names)}
    own["marked"] = {"like": "bc", "label": "'<b>&", "lr": 0.00012345678}
    reports = workflow(tmp_path, methods=list(own), method_settings=own).reports
    make_up(reports)
    Writer(reports).write_page(reports.parts)
    page = (tmp_path / "report.html").read_text()
    assert table_on(page, "Table 19")[0][3:] == [*names, "'<b>&"]
    assert [row[3] for row in table_on(page, "Aggregates of every")[1:]] == list(own)
    values = dict(table_on(page, "The settings."))
    assert (values["note.lr"], values["marked.lr"]) == ("0.000114", "0.00012345678")
    assert "<b>" not in page


@pytest.mark.slow
def test_damaged_side_files_are_named_and_a_users_encoder_imports_its_neighbours(tmp_path, monkeypatch, capsys):
    only(monkeypatch, "fig5", "contact_sheet")
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "mine" / "net.py", NET)
    write_text(tmp_path / "mine" / "widths.py", "WIDTH = 3\n")
    config = ONE_RUN | {"methods": ["mine"], "method_settings": {"mine": {"encoder": "mine/net.py:build"}}}
    config["baselines"] = []
    cli("init", tmp_path)
    scale = tmp_path / "scales" / "demo.yaml"
    scale.write_text(yaml.safe_dump(merged(yaml.safe_load(scale.with_stem("test").read_text()), config)))
    flow = workflow("results", **config)
    make_here(flow, flow.study.runs[0].encoder)
    del sys.modules["widths"]
    make_up(flow.reports)

    costs, (sample,) = flow.reports.study.costs[flow.study.runs[0].job], flow.reports.study.samples.values()
    write_text(costs, '{"seconds": 1.0, "device": "cpu"}\n{"seco')
    sample.path.write_bytes(sample.path.read_bytes().replace(b"IDAT", b"IDAU"))
    write_text(flow.active.path, json.dumps(flow.active.content).replace('"seeds": [0]', '"seeds": [1]', 1))
    before = dict(mpl.rcParams)
    cli("report")
    printed, page = capsys.readouterr(), (flow.results / "partial" / "report.html").read_text()
    assert "1 of 1 runs" in printed.out
    for path in (costs, sample.path, flow.active.path):
        assert f"warning: {path} is damaged" in printed.err
        assert f'<p class="warning">{path} is damaged' in page
    assert "Figure 5." in page
    assert dict(mpl.rcParams) == before
    assert mpl.rcParams["font.size"] == mpl.rcParamsOrig["font.size"]
    assert f"{flow.active.path} is damaged" in ReportJobs(flow).command("all", "report")


@pytest.mark.slow
def test_a_partial_report_is_of_this_folders_study_where_results_are_shared(tmp_path, monkeypatch, capsys):
    only(monkeypatch)
    for folder in ("ours", "theirs"):
        cli("init", tmp_path / folder)
    monkeypatch.chdir(tmp_path / "theirs")
    flow = workflow(tmp_path / "shared")
    write_text(flow.active.path, json.dumps(flow.active.content))
    write_text(notes := flow.results / "partial" / "tables" / "notes.txt", "mine")
    for folder, scale in (("theirs", "test"), ("ours", "demo")):
        monkeypatch.chdir(tmp_path / folder)
        cli("report", "--config", f"paths={{results: '{flow.results}'}}")
        assert f"at scale {scale}" in capsys.readouterr().out
    assert notes.read_text() == "mine"


@pytest.mark.slow
def test_settings_with_any_letter_changed_are_not_taken_for_another_study(tmp_path):
    active = ActiveSettings(workflow(tmp_path).settings, tmp_path)
    for place in range(0, len(json.dumps(active.content)), 23):
        flipped = (
            json.dumps(active.content)[:place]
            + chr(ord(json.dumps(active.content)[place]) ^ 1)
            + json.dumps(active.content)[place + 1 :]
        )
        active.path.write_text(flipped)
        assert active.is_stored() or active.warnings(), flipped


def test_a_probe_is_checked_and_version_1_opens(tmp_path):
    (_, ours), (_, other) = workflow(tmp_path, methods=["random", "bc"]).reports.study.probes
    probe = {"settings": ours.spec.model_dump(mode="json"), "games": {"Pong": {"reward_auc": 0.75}}}
    for content in (stamp("probe", 1) | probe, sealed(stamp("probe", 2) | probe)):
        write_json(ours.path, content)
        assert Stored().probe(ours)["games"] == probe["games"]
    shutil.copy(ours.path, other.path)
    ours.path.write_text(ours.path.read_text().replace("0.75", "0.95"))
    for job, message in ((ours, "fails its checksum"), (other, "other settings")):
        with pytest.raises(UserError, match=message):
            Stored().probe(job)


def by_seed(results):
    from atari_pb.report.drawing.style import panels

    figure, grid = panels(1, 1, 2)
    grid[0, 0].plot(results.scores["seed"], results.scores["normalized"], "o")
    return figure


@pytest.mark.parametrize("origin", ["teacher", "download"])
@pytest.mark.slow
def test_a_suite_that_is_not_atari_gets_a_whole_report_with_a_new_figure(tmp_path, toy_suite, monkeypatch, origin):
    new = FigureOutput("by_seed", "My own", by_seed, "Each seed's score.", Selection())
    monkeypatch.setattr(contents, "OUTPUTS", [*contents.OUTPUTS, new])
    games = {"pretrain": ["Choose"], "finetune": ["Choose"]}
    flow = workflow(tmp_path, games=games, methods=["atc"], data={"origin": {"id": origin}})
    assert not {"fig5", "fig10", "beside_paper", "reproduction"} & names_in(flow.reports)
    parts = flow.reports.parts
    if origin == "teacher":
        for job in (job for part in parts for job in flow.reports.needs(part)):
            make_here(flow, job)
    else:
        make_up_encoder(flow.study.runs[0].encoder)
        make_up(flow.reports)
        parts = [part for part in parts if part.startswith("tables/")]
    Writer(flow.reports).write_page(parts)
    page = (tmp_path / "report.html").read_text()
    assert read_csv(tmp_path / "tables" / "table19.csv")[0]["Game"] == "Choose"
    film = Image.open(io.BytesIO(base64.b64decode(re.search(r'data:image/gif;base64,([^"]+)', page)[1])))
    assert film.size == (48, 32)
    assert not re.search("DQN Replay|the paper&#39;s random", page.partition('<h2 id="citing')[0])
    if origin == "teacher":
        assert re.search(r"My own</h2>\s*<figure><figcaption>Each seed&#39;s score.", page)
        assert len(json.loads(flow.study.runs[0].job.path.read_text())["curve"]) > 0


def test_the_registry_loads_nothing_heavy():
    code = "import sys, atari_pb.scheduling.report_jobs; print({'pandas', 'matplotlib', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_latex_spells_what_it_can_and_keeps_other_scripts_for_the_engines_that_have_them():
    assert latex_escape("e\N{COMBINING ACUTE ACCENT}\N{GREEK SMALL LETTER ALPHA}_") == r"{\'e}{\ensuremath{\alpha}}\_"
    assert latex_escape("a 方法") == r"a \unicodetext{方法}{[U+65B9 U+6CD5]}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (Debian: texlive-latex-base)")
def test_any_label_compiles_with_pdflatex(tmp_path):
    labels = ["é ß α ≥ ą", "Метод ж", "方法", "🚀👩‍🔬", "a\x07\u202e\ud7ff", "".join(SPELLINGS)]  # noqa: RUF001
    for name, rows in (("short", labels), ("long", [*SPELLINGS, *labels])):
        save(Table(labels[:2], [[label, 1.5] for label in rows], " ".join(labels[:5])), labels[1], tmp_path / name)
    start = r"\documentclass{article}\usepackage{graphicx,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + r"\listoftables\input{short}\input{long}\end{document}")
    for _ in range(2):  # the second pass reads the captions back
        result = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, input=b"", capture_output=True)
        assert result.returncode == 0, result.stdout[-1500:]
    assert b"Missing character" not in (tmp_path / "paper.log").read_bytes()
