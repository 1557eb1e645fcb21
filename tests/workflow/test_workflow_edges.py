"""The real workflow on one method and game."""

import signal
import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from atari_pb import open_slice
from tests.support import mirrors
from tests.support.studies import ONE_RUN, Project, cli_error, read_csv, teacher_slice

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_starts")]

FIGURE_4 = "results/figures/fig4.pdf"


def downloading(*sources):
    listed = [{"layout": layout, "location": location} for layout, location in sources]
    return {"origin": {"id": "download", "near_ood": "download"}, "sources": listed, "backoff_seconds": 0.01}


def test_from_mirrors_over_http_to_figure_4(server, tmp_path):
    for run, checkpoint in ((1, 1), (1, 10), (1, 49), (3, 5)):
        fields = mirrors.joined(mirrors.made_up_episodes([120, 150], seed=checkpoint), padding=3)
        mirrors.write_dqn_replay(server.root / "dqn", fields, run=run, checkpoint=checkpoint)
    pong = teacher_slice("Pong", 230, epsilon=1).opened()
    early = mirrors.Episode(pong.frames[:], pong.actions, np.roll(pong.rewards, -1))
    mirrors.write_rl_unplugged(server.root / "unplugged", [early], game="Pong", checkpoint=48)
    data = downloading(("dqn_replay", f"{server.url}/dqn"), ("rl_unplugged", f"{server.url}/unplugged"))
    project = Project(tmp_path / "study", ONE_RUN | {"data": data, "paths": {"data": "bulk data"}})
    server.fail("action", 503, "drop")
    project.run(FIGURE_4)
    assert (project.results / "figures" / "fig4.pdf").exists()

    # A game is added after the first source has gone. Nothing else is asked for, or made again.
    server.fault, server.requests = (lambda name: 403 if name.startswith("dqn") else None), []
    encoder = next(project.results.glob("encoders/*")).stat()
    project.run("results/tables/data.csv", FIGURE_4, games={"finetune": ["Breakout", "Pong"]})
    assert not [name for name in server.requests if "Breakout" in name]
    assert next(project.results.glob("encoders/*")).stat().st_mtime_ns == encoder.st_mtime_ns
    *rows, note = read_csv(project.results / "tables" / "data.csv")
    assert [(row["Game"], row["Checkpoint"], row["Rows"], row["Reward timing"]) for row in rows] == [
        ("Breakout", "1", "100", ""),
        ("Breakout", "10", "100", ""),
        ("Breakout", "49", "200", ""),
        ("Pong", "48", "200", "corrected"),
    ]
    assert "RL Unplugged (Pong)" in note["Game"]
    assert np.array_equal(open_slice(next(project.folder.glob("bulk data/slices/Pong/*"))).rewards, pong.rewards[:200])


def test_a_game_without_a_source_stops_everything_and_can_be_recorded_instead(server, tmp_path):
    project = Project(
        tmp_path / "study",
        ONE_RUN
        | {
            "data": downloading(("dqn_replay", server.url)),
            "scenarios": ["offline_bc", "online_rl"],
            "methods": ["random"],
        },
    )
    result = project.attempt(FIGURE_4)
    assert result.returncode != 0
    assert "No source has Breakout" in result.stdout
    assert result.stdout.index("'data={origin: open}'. That takes about") < result.stdout.index("record_missing.yaml")
    assert not list(project.results.glob("runs/*/*/*"))

    project.run("results/tables/scores.csv", data={"origin": {"Breakout": "record"}}, scenarios=["offline_bc"])
    (row,) = read_csv(project.results / "tables" / "scores.csv")
    assert (row["data"], row["normalized_by"]) == ("record", "record")
    assert len(list(project.results.glob("agents/Breakout/record-run1-*/checkpoint*.slice"))) == 11


def test_without_a_gpu_a_scale_that_needs_one_stops_with_an_estimate(tmp_path):
    result = Project(tmp_path).attempt(FIGURE_4, jobs={"needs_gpu": True}, compute={"device": "cpu"})
    assert result.returncode != 0
    assert "Hours are for one job at a time on cpu" in result.stdout
    assert "jobs={needs_gpu: false}" in result.stdout
    assert not list(tmp_path.glob("results/encoders/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--config", "methods=[atx]"], "Did you mean 'atc'"), (["results/figures/fig6.pdf"], "no runs for it")],
)
def test_a_mistake_gets_a_line_and_no_traceback(tmp_path, arguments, message):
    result = Project(tmp_path).attempt("-n", *arguments)
    assert result.returncode != 0
    assert message in result.stdout.splitlines()[-1]
    assert "Traceback" not in result.stdout


def test_the_papers_whole_dag_has_the_papers_arithmetic(tmp_path):
    planned = Project(tmp_path, {"scale": "paper", "seeds": [0], "jobs": {"runs_per_job": 1}}).planned()
    main, modes, ablations = 15 * 65, 15 * 19, (4 * 4 + 6) * 65
    assert (planned["offline_bc"], planned["online_rl"]) == (main + modes + ablations, main + modes)
    assert (planned["pretrain"], planned["train_agent"]) == (12 + 5 * 4, 5 + 19)
    # Mixed, 1M and 100M; Suboptimal and Expert; held out; and the demonstrations.
    assert planned["download"] == planned["slice"] == 3 * 50 * 2 * 10 + 2 * 50 * 2 * 2 + 50 + 60 * 5


def test_a_killed_workflow_goes_on_to_the_same_bits(tmp_path):
    config = ONE_RUN | {"pretrain": {"epochs": 25}, "compute": {"save_every_minutes": 0.002}}
    calm, rough = Project(tmp_path / "calm", config), Project(tmp_path / "rough", config)
    calm.run("results/tables/scores.csv")
    process = subprocess.Popen(rough.command("results/tables/scores.csv"), cwd=rough.folder, stderr=subprocess.DEVNULL)
    while not list(rough.results.glob("resume/encoders/*/state.safetensors")):
        assert process.poll() is None
        time.sleep(0.01)
    for each in (psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            each.send_signal(signal.SIGKILL)
    process.wait()
    rough.run("--unlock")
    rough.run("results/tables/scores.csv")
    assert "resuming from step" in next(rough.results.glob("logs/encoders/*.log")).read_text()
    for pattern in ("encoders/*", "runs/*/*/*", "tables/scores.csv"):
        assert [path.read_bytes() for path in rough.results.glob(pattern)] == [
            path.read_bytes() for path in calm.results.glob(pattern)
        ]


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "config.yaml is already there" in cli_error("init", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
