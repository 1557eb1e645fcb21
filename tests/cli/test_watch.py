"""`atari-pb watch`, on a real run."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from atari_pb import AtariEnv
from atari_pb.files import sealed, write_json
from atari_pb.report.drawing.screens import first_episode
from atari_pb.scenarios.run_file import first_episode_actions, read_run
from tests.support.jobs import make_here, workflow
from tests.support.studies import cli, cli_error

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_starts")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"methods": ["random"], "games": {"finetune": ["Pong"]}, "emulator": {"max_steps": 110}}
    planner = workflow(tmp_path_factory.mktemp("results"), compute={"keep_policies": False}, **settings)
    return make_here(planner, planner.study.runs[0].job)


def test_the_episode_is_the_one_that_was_scored(run):
    stored = read_run(run)
    moments = list(first_episode(stored, None))
    assert (moments[-1].step, moments[-1].score) == (110, stored["episodes"][0]["score"])
    assert moments[-1].score < 0 == moments[0].score


def test_a_gif_shows_the_consoles_screen_and_on_request_a_map_beside_it(run, tmp_path):
    cli("watch", run, "--out", tmp_path / "a.gif", "--steps", 30)
    cli("watch", run, "--out", tmp_path / "b.gif", "--steps", 3, "--eigencam")
    stored, env = read_run(run), AtariEnv("Pong", preset="dopamine", render_mode="rgb_array")
    env.reset(seed=stored["episodes"][0]["seed"])
    for action in first_episode_actions(stored)[:30]:
        env.step(action)
    with Image.open(tmp_path / "a.gif") as film, Image.open(tmp_path / "b.gif") as beside:
        assert (film.n_frames, beside.size) == (30, (2 * film.width, film.height))
        film.seek(29)
        assert np.array_equal(np.asarray(film.convert("RGB"))[-420::2, ::2], env.render())


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_a_video_has_every_step(run, tmp_path):
    cli("watch", run, "--out", path := tmp_path / "-a: b.mp4")
    count = "ffprobe -v error -count_packets -show_entries stream=nb_read_packets -of csv=p=0"
    assert subprocess.check_output([*count.split(), path], text=True).strip() == "110"


def test_mistakes_are_named_and_leave_no_file(run, tmp_path, monkeypatch):
    def changed(**fields):
        write_json(path := tmp_path / "run.json", sealed(json.loads(run.read_text()) | fields))
        return path

    out = tmp_path / "out" / "a.gif"
    assert "There is no run at" in cli_error("watch", tmp_path / "none.json", "--out", out)
    assert "should end in one of" in cli_error("watch", run, "--out", out.with_suffix(".avi"))
    assert "at least 1" in cli_error("watch", run, "--out", out, "--steps", 0)
    assert "another ROM of Pong" in cli_error("watch", changed(rom_sha256="0"), "--out", out)
    other = changed(score=7, episodes=[{"seed": 0, "score": 7, "length": 2}], first_episode_actions="00")
    assert "scores 0, not 7" in cli_error("watch", other, "--out", out)
    monkeypatch.setenv("PATH", "")
    assert "needs ffmpeg" in cli_error("watch", run, "--out", out.with_suffix(".mp4"))
    assert not list(out.parent.iterdir())
