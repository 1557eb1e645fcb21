import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atari_pb.cli.init import ORIGINALS
from atari_pb.cli.merge import merged_lines
from atari_pb.config.loading import load_settings, read_yaml
from tests.released.unpack import RELEASES, unpack
from tests.support.studies import ROOT, Project, cli, cli_error, read_csv

pytestmark = pytest.mark.usefixtures("quick_starts")

OWN_RULE = """

rule mine:
    output:
        str(planner.results / "my flow.txt"),
    shell:
        "echo made >{output:q}"
"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.slow
def test_an_older_folder_is_upgraded_and_then_reruns_nothing(tmp_path, release):
    folder = unpack(tmp_path / "old study", release)
    edit(folder / "config.yaml", "  bootstrap_reps: 5000", "  bootstrap_reps: 77 # mine")
    edit(folder / "rules" / "pretrain.smk", "mem_mb=2000, minutes=10", "mem_mb=2345, minutes=10")
    (folder / "Snakefile").write_text((folder / "Snakefile").read_text() + OWN_RULE)
    (folder / "scales" / "mine.yaml").write_text("seeds: [7]\n")
    project = Project(folder, read_yaml(folder / "study.yaml"), root=folder)
    cli("init", "--upgrade", folder)
    assert "bootstrap_reps: 77 # mine" in (folder / "config.yaml").read_text()
    assert "keep_policies" in (folder / "config.yaml").read_text()
    # Release 0.1's line called `placement` otherwise, so the edit to it is set aside.
    assert (
        "mem_mb=2345"
        in (folder / "rules" / ("pretrain.smk.yours" if release == "0706de2" else "pretrain.smk")).read_text()
    )
    assert load_settings(folder, {"scale": "mine"}).seeds == (7,)
    assert sorted(path.name for path in folder.glob("rules/*.smk")) == sorted(
        path.name for path in ROOT.glob("rules/*")
    )

    costly = [
        path for part in ("encoders", "runs", "references", "slices") for path in project.results.glob(f"{part}/**/*")
    ]
    before, scores = [path.stat().st_mtime_ns for path in costly], read_csv(project.results / "tables" / "scores.csv")
    (project.results / "tables" / "scores.csv").unlink()
    project.run("mine", "results/tables/scores.csv")
    assert [path.stat().st_mtime_ns for path in costly] == before
    now = read_csv(project.results / "tables" / "scores.csv")
    assert [{key: row[key] for key in scores[0]} for row in now] == scores  # it has gained columns
    assert (project.results / "my flow.txt").read_text() == "made\n"


@pytest.mark.parametrize("release", [*RELEASES, "d1dd3c1"])
def test_an_unedited_folder_becomes_a_new_one_and_a_second_upgrade_changes_nothing(tmp_path, capsys, release):
    old = unpack(tmp_path / "old", release)
    cli("init", tmp_path / "new")
    cli("init", "--upgrade", old)
    for name in (ORIGINALS, *zipfile.ZipFile(tmp_path / "new" / ORIGINALS).namelist()):
        assert (old / name).read_bytes() == (tmp_path / "new" / name).read_bytes()
    capsys.readouterr()
    cli("init", "--upgrade", old)
    assert "0 files changed" in capsys.readouterr().out


def test_an_edit_that_cannot_be_merged_is_kept_and_named(tmp_path, capsys):
    folder = unpack(tmp_path)
    edit(folder / "rules" / "finetune.smk", "minutes=180", "minutes=181")
    edit(folder / "scales" / "demo.yaml", "seeds: [0]", "compute: {prefetch: 9}\nseeds: [0]")
    cli("init", "--upgrade", folder)
    assert "finetune.smk.yours" in capsys.readouterr().out
    assert "minutes=181" in (folder / "rules" / "finetune.smk.yours").read_text()
    assert (folder / "rules" / "finetune.smk").read_text() == (ROOT / "rules" / "finetune.smk").read_text()
    assert load_settings(folder).compute.prefetch == 9


def test_there_must_be_something_to_upgrade(tmp_path):
    assert "holds no workflow" in cli_error("init", "--upgrade", tmp_path)
    assert "add --upgrade" in cli_error("init", unpack(tmp_path))


@pytest.mark.parametrize("yours_win", [True, False])
@given(edits=st.lists(st.sampled_from(["", "", "yours", "ours", "both", "gone"]), min_size=1, max_size=8))
def test_a_merge_takes_each_sides_edits(edits, yours_win):
    def text(*sides):
        lines = [
            (f"{next((side for side in sides if kind in (side, 'both')), '')}{n}", kind) for n, kind in enumerate(edits)
        ]
        return "".join(
            f"{line}\n" * (kind != "gone" or "yours" not in sides) + f"between {n}\n"
            for n, (line, kind) in enumerate(lines)
        ).encode()

    expected = text("yours", "ours") if yours_win else text("ours", "yours")
    assert merged_lines(text(), text("yours"), text("ours"), yours_win) == (expected, "both" in edits)
