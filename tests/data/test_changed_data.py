"""Names follow the rows that a folder holds. Each `plan` stands for a new start of the workflow."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

from atari_pb import UserError, open_slice
from tests.support import mirrors
from tests.support.jobs import make_here, workflow

pytestmark = pytest.mark.usefixtures("quick_starts")

FIRST, SECOND, THIRD = (mirrors.made_up_episodes([120, 150], seed=seed) for seed in range(3))


@pytest.fixture(autouse=True)
def in_a_folder_with_a_mirror(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a", FIRST)


def write(folder, episodes):
    for run, checkpoint in ((1, 1), (1, 10), (1, 49), (3, 5)):
        mirrors.write_dqn_replay(Path(folder), mirrors.joined(episodes, padding=3), run=run, checkpoint=checkpoint)


def plan(*locations, layout="dqn_replay"):
    sources = [{"layout": layout, "location": location} for location in locations]
    return workflow("results", data={"origin": {"id": "download"}, "sources": sources})


def names(*locations, **options):
    return {path for path, job in plan(*locations, **options).study.jobs.items() if job.rule != "measure"}


def make_slices(planner):
    return [open_slice(make_here(planner, job)) for job in planner.study.jobs.values() if job.rule == "slice"]


def assert_slices_hold(episodes, *locations):
    for piece in make_slices(plan(*locations)):
        assert np.array_equal(piece.frames[:], mirrors.joined(episodes)["observation"][: len(piece)])


def purge(*folders):
    for folder in folders or ("slices", "downloads"):
        shutil.rmtree(f"results/{folder}")


def recompress(folder):
    for path in Path(folder).rglob("*.gz"):
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), 7))


def test_first_names_are_those_of_any_mirror_and_planning_writes_nothing():
    assert names("a") == names("http://127.0.0.1:1")
    assert not Path("results").exists()


@pytest.mark.parametrize("purged", [False, True])
@pytest.mark.parametrize("folder", ["a", "b"])
@pytest.mark.slow
def test_other_data_renames_slices_encoders_and_runs_until_it_is_put_back(folder, purged):
    first = names("a")
    make_slices(plan("a"))
    if purged:
        purge()
    write(folder, SECOND)
    second = names(folder)
    assert not first & second
    assert {path.parts[1] for path in second} == {"downloads", "slices", "encoders", "runs", "samples"}
    assert_slices_hold(SECOND, folder)
    write(folder, THIRD)
    assert not names(folder) & (first | second)
    write(folder, FIRST)
    assert names(folder) == first
    assert_slices_hold(FIRST, folder)


@pytest.mark.parametrize("episodes", [FIRST, SECOND])
@pytest.mark.slow
def test_data_that_is_moved_recompressed_converted_or_gone_keeps_its_names(episodes):
    make_slices(plan("a"))
    write("a", episodes)
    before = names("a")
    purge()
    shutil.move("a", "b")
    assert names("a") == names("b") == before
    recompress("b")
    assert names("b") == before
    for run, checkpoint in ((1, 1), (1, 10), (1, 49), (3, 5)):
        mirrors.write_rl_unplugged(Path("c"), episodes, run=run, checkpoint=checkpoint)
    assert names("c", layout="rl_unplugged") == before


def test_one_changed_reward_renames_only_what_reads_it():
    first = names("a")
    make_slices(plan("a"))
    rewards = mirrors.joined(FIRST, padding=3)["reward"]
    rewards[50] += 5
    mirrors.write_dqn_replay(Path("a"), {"reward": rewards}, checkpoint=49)
    assert {path.parts[1] for path in first - names("a")} == {"downloads", "slices", "runs"}


def test_a_change_in_the_first_part_of_a_gzip_file_is_seen():
    def write_in_parts(episodes):
        write("a", episodes)
        for path in Path("a").rglob("*.gz"):
            path.write_bytes(path.read_bytes() + gzip.compress(b""))  # as bgzip ends its files

    write_in_parts(FIRST)
    first = names("a")
    make_slices(plan("a"))
    write_in_parts(SECOND)
    assert not names("a") & first


def test_results_without_fingerprints_are_judged_by_their_kept_prefixes():
    first = names("a")
    make_slices(plan("a"))
    for episodes, kept in ((FIRST, first), (SECOND, set())):
        purge("fingerprints")
        write("a", episodes)
        recompress("a")
        assert names("a") & first == kept


def test_with_neither_todays_files_pass_for_the_first():
    first = names("a")
    make_slices(plan("a"))
    purge("fingerprints", "downloads")
    assert names("a") == first
    recompress("a")
    assert names("a") == first
    write("a", SECOND)
    assert not names("a") & first


def test_a_folder_that_was_not_used_does_not_count(server):
    write(server.root, SECOND)
    first = names(server.url)
    make_slices(plan(server.url))
    asked = len(server.requests)
    assert names(server.url, "a") == first
    assert not names("a", server.url) & first
    assert len(server.requests) == asked
    assert_slices_hold(FIRST, "a", server.url)


def test_a_change_after_planning_stops_the_job():
    make_slices(planner := plan("a"))
    purge()
    write("a", SECOND)
    with pytest.raises(UserError, match="Start the workflow again"):
        make_slices(planner)


def test_a_server_that_gives_other_rows_under_an_old_name_is_refused(server):
    write(server.root, FIRST)
    make_slices(plan(server.url))
    purge()
    write(server.root, SECOND)
    with pytest.raises(UserError, match=r"different transitions of Breakout.*another paths\.results"):
        make_slices(plan(server.url))


def test_a_folder_that_has_become_unreadable_is_named():
    make_slices(plan("a"))
    mirrors.dqn_file(Path("a"), "action").write_bytes(b"half a copy")
    with pytest.raises(UserError, match=r"action_ckpt\.1\.gz is not a gzip file.*Fix"):
        plan("a")


@pytest.mark.parametrize("same", [True, False])
@pytest.mark.slow
def test_another_url_is_other_data_until_its_rows_prove_equal(server, same):
    write(server.root / "a", FIRST)
    write(server.root / "b", FIRST if same else SECOND)
    a, b = (f"{server.url}/{mirror}" for mirror in "ab")
    make_slices(plan(a))
    first = names(a)
    assert not plan(a).study.data.prove_sources()
    assert not names(b) & first
    assert plan(b).study.data.prove_sources()
    assert names(b) == first if same else not names(b) & first
    assert_slices_hold(FIRST if same else SECOND, b)
    assert names(a) == first
