"""Reports match the settings and the files that they are of. The runs are made up."""

import json
import shutil
from functools import reduce
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from atari_pb import UserError
from atari_pb.scheduling.report_jobs import ReportJobs
from atari_pb.specs.validation import leaves, merged
from tests.support.jobs import run_here, workflow
from tests.support.made_up import contents, make_parts, make_up, make_up_encoder, make_up_run
from tests.support.studies import read_csv

pytestmark = pytest.mark.usefixtures("quick_starts")

SMALL = {
    "methods": ["random", "bc"],
    "seeds": [0, 1, 2],
    "games": {"finetune": ["Breakout", "Pong"]},
    "ablations": ["1m"],
    "report": {"bootstrap_reps": 20},
}
SUMMARY = ["tables/scores"]


def reported(folder, parts=None, **changes):
    flow = workflow(folder, **merged(SMALL, changes))
    make_up(flow.reports)
    flow.made = make_parts(flow, parts)
    return flow


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return reported(tmp_path_factory.mktemp("results")).results


@pytest.fixture
def results(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "results")


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1 if isinstance(value, int) else value / 2
    return value[1:] if isinstance(value, list) and len(value) > 1 else None


def changes():
    """Every setting for which another value is plain to see, the many of unused methods aside."""
    values = leaves(workflow("results", **SMALL).settings.model_dump(mode="json"))
    used = (key for key in values if not key.startswith("method_settings.") or ".bc." in key)
    return [(key, another(values[key])) for key in used if another(values[key]) is not None]


@settings(max_examples=8)
@given(change=st.deferred(lambda: st.sampled_from(changes())))
@example(change=("ablations", []))
@example(change=("report.bootstrap_reps", 21))
@example(change=("report.held_action_episodes", 0))
@example(change=("method_settings.bc.label", "Cloning"))
@example(change=("scenarios", ["online_rl"]))
@pytest.mark.slow
def test_after_any_one_change_the_tables_are_a_fresh_folders(finished, tmp_path_factory, change):
    key, value = change
    assume(not key.startswith("pretrain.held_out"))  # the one number that is then withheld; see below
    changed = reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)
    fresh, used = tmp_path_factory.mktemp("fresh"), tmp_path_factory.mktemp("used")
    try:
        reported(fresh, **changed)
    except UserError:
        assume(False)
    reported(shutil.copytree(finished, used, dirs_exist_ok=True), **changed)
    assert contents(used / "tables") == contents(fresh / "tables")


def test_an_unchanged_copy_makes_nothing_and_nor_does_another_machine(results):
    assert reported(results, jobs={"threads": 3}, compute={"prefetch": 7}).made == []


def test_purged_encoders_are_not_asked_for(results):
    shutil.rmtree(results / "encoders")
    assert make_parts(workflow(results, **SMALL)) == []


def test_a_run_that_is_made_again_updates_the_tables_that_show_it_and_no_others(results):
    flow = workflow(results, **SMALL)
    run = next(run for run in flow.study.runs if (run.variant, run.task.game) == ("1m", "Pong"))
    before = json.loads(run.job.path.read_text())
    run.job.path.unlink()
    assert ReportJobs(flow).inputs("all", "tables/table29").jobs == (markers := flow.outputs([run.job]))
    assert markers[0].endswith(f"{run.job.name}.done")
    make_up_run(run.job, before["encoder"]["sha256"], draw=1)
    made = make_parts(flow)
    assert {"tables/scores", "tables/table29"} <= set(made)
    assert not {"tables/table19", "tables/table20", "tables/table28"} & set(made)
    (row,) = (row for row in read_csv(results / "tables" / "scores.csv") if row["file"].endswith(run.job.path.name))
    assert float(row["score"]) == json.loads(run.job.path.read_text())["score"] != before["score"]


def test_a_job_follows_the_workflow_that_started_it(results):
    ours, theirs = (ReportJobs(workflow(results, **SMALL | {"methods": [name]})) for name in ("bc", "random"))
    command = ours.command("all", "tables/scores")
    run_here(theirs.activation_command())
    run_here(command)
    assert {row["method"] for row in read_csv(results / "tables" / "summary.csv")} == {"bc"}
    assert theirs.inputs("all", "tables/scores").settings


def test_tables_of_other_settings_go_and_a_users_files_stay(results):
    own = {"tables/notes.csv": "mine", "tables/table28.tex": "% edited", "figures/variant_mine.pdf": "mine"}
    for name, text in own.items():
        (results / name).parent.mkdir(exist_ok=True)
        (results / name).write_text(text)
    before = sorted(results.rglob("*"))
    ReportJobs(workflow(results, **SMALL | {"ablations": []})).activation_command()
    assert sorted(results.rglob("*")) == before
    for ablations in ([], ["expert"]):
        reported(results, SUMMARY, ablations=ablations)
    assert list(contents(results / "tables")) == [
        "notes.csv",
        "scores.csv",
        "summary.csv",
        "summary.tex",
        "table28.tex",
    ]
    assert {name: (results / name).read_text() for name in own} == own


@pytest.mark.parametrize(("ablations", "kept"), [(["1m"], True), ([], False)])
def test_tables_of_the_first_release_have_no_receipts(results, ablations, kept):
    shutil.rmtree(results / "receipts")
    stored = results / "settings.json"
    stored.write_text(json.dumps({"settings": json.loads(stored.read_text())["settings"], "files": "0123abcd"}))
    (results / "tables" / "table25.csv").write_text("of settings before those")
    reported(results, SUMMARY, ablations=ablations)
    assert (results / "tables" / "table19.csv").exists() == kept
    assert not (results / "tables" / "table25.csv").exists()


def pretraining(results, **changes):
    reported(results, ["tables/pretraining"], **changes)
    row, *_, note = read_csv(results / "tables" / "pretraining.csv")
    return row["Held-out loss"], row["Effective rank"], row["Warning"], note["Variant"]


@pytest.mark.parametrize("held_out", [{"rows": 60}, {"run": 2}, None])
@pytest.mark.slow
def test_the_held_out_loss_is_shown_only_for_the_data_that_it_was_measured_on(results, held_out):
    loss, rank, warning, _ = pretraining(results)
    assert (bool(loss), bool(rank), warning) == (True, True, "")
    *row, note = pretraining(results, pretrain={"held_out": held_out})
    assert row == ["", "", "measured on other held-out data"]
    assert "put pretrain.held_out back, or delete" in note
    assert pretraining(results)[:2] == (loss, rank)


def test_an_older_encoders_held_out_data_is_called_unrecorded(results):
    make_up_encoder(workflow(results, **SMALL).reports.study.pretrained()[0], held_out=None)
    loss, _, warning, _ = pretraining(results)
    assert (bool(loss), warning) == (True, "held-out data unrecorded")


@pytest.mark.parametrize("pattern", ["runs/*/Pong/bc-*", "references/Pong/*", "encoders/bc-*"])
def test_a_file_that_was_copied_over_another_is_refused(results, pattern):
    first, second, *_ = sorted(results.glob(pattern))
    shutil.copy(first, second)
    with pytest.raises(UserError, match=f"{second.name} was made with other settings"):
        reported(results)


@pytest.mark.parametrize("encoder", ["kept", "purged"])
def test_a_run_that_met_other_weights_is_named(results, encoder):
    flow = workflow(results, **SMALL)
    odd = flow.study.runs[0]
    make_up_run(odd.job, weights="f" * 64)
    if encoder == "purged":
        odd.encoder.path.unlink()
    with pytest.raises(UserError, match="used other weights") as refusal:
        make_parts(flow)
    assert str(refusal.value).endswith(f"made again: {odd.job.path}")


def test_an_encoder_that_was_trained_again_to_other_weights_outdates_its_runs(results):
    flow = workflow(results, **SMALL)
    encoder = flow.reports.study.pretrained()[0]
    make_up_encoder(encoder, sha256="f" * 64)
    with pytest.raises(UserError, match=f"than {encoder.path} has now") as refusal:
        make_parts(flow)
    *_, weights, folder = str(refusal.value).split("`")[1].split()
    listed = {path for path in Path(folder).rglob("*.json") if weights in path.read_text()}
    assert listed == {run.job.path for run in flow.study.runs if run.encoder is encoder}
