"""`evaluate`, `pretrain` and `load_policy`, as a program calls them."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import chdir

import matplotlib
import numpy as np
import psutil
import pytest
import torch
from torch import nn

import atari_pb
from atari_pb import UserError
from atari_pb.files import read_tensor_header
from atari_pb.scheduling.planner import Planner
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites import make_env
from atari_pb.wording import short_count
from tests.support.jobs import make_here
from tests.support.made_up import make_up_run
from tests.support.studies import ROOT, cli, cli_error, read_csv

SMALL = {"scale": "test", "games": "Breakout", "baselines": ["random"], "compute": {"device": "cpu"}}
NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 6, 12, stride=12)

    def forward(self, stacks):
        return self.conv(stacks).relu()

torch.manual_seed(0)
net = Net()
"""
OBJECTIVE = """
from atari_pb.objectives import Objective, Window, classify

class Copy(Objective):
    def __init__(self, parts, *, step: int = 0):
        super().__init__(parts)
        self.window, self.step = Window(stacks=(0,), actions=step + 1), step
        self.encoder, self.head = parts.encoder(), parts.head(18)

    def loss(self, batch, targets):
        scores = self.head(self.encoder(batch.view(0), batch.games), batch.games)
        return classify(scores, batch.actions[:, self.step])
"""


def in_a_notebook(cell):
    """Its classes have no file, and no module that a job could import."""
    names = {"__name__": "__main__"}
    exec(cell, names)
    return names


def runs_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("results/runs/*/*/*")}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a caller's folder")
    (folder / "score.py").write_text(f"import atari_pb\n{NET}\nprint(atari_pb.evaluate(net, **{SMALL}))\n")
    result = subprocess.run([sys.executable, "score.py"], cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return folder, result


@pytest.fixture
def there(scored, monkeypatch):
    monkeypatch.chdir(scored[0])
    return scored[0]


@pytest.fixture
def nothing_starts(monkeypatch):
    monkeypatch.setattr("atari_pb.api.call.make", lambda *_: pytest.fail("A job was started."))


@pytest.mark.slow
def test_a_script_scores_its_own_class_in_an_empty_folder(scored):
    folder, result = scored
    assert sorted(path.name for path in folder.iterdir()) == ["results", "score.py"]
    assert 0 < result.stderr.index("estimate: ") < result.stderr.index("jobs are done, ")
    (row,) = (line.split() for line in result.stdout.splitlines() if " Net " in line)
    # 6 x (4 x 12 x 12 + 1) weights, and 84 / 12 places.
    assert (row[0][0], row[3:6]) == ("*", ["3.46k", "4x84x84", "6x7x7"])
    assert "Random" in result.stdout
    assert "departures.csv" not in result.stdout


def test_the_same_module_in_another_process_is_answered_from_the_files(there, nothing_starts):
    result = atari_pb.evaluate(in_a_notebook(NET)["net"], **SMALL)
    (row,) = result.scores.itertuples()
    episodes = json.loads((there / "results" / row.file).read_text())["episodes"]
    assert row.score == np.mean([episode["score"] for episode in episodes])
    assert result.summary["iqm"].tolist() == pytest.approx([row.normalized])
    assert dict(zip(result.ranking["method"], result.ranking["source"], strict=True)) == {
        "net": "yours",
        "random": "baseline",
    }
    assert result.ranking["iqm"].is_monotonic_decreasing


def process_state(net):
    return [
        dict(os.environ),
        list(sys.path),
        os.getcwd(),  # noqa: PTH109
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        (torch.tensor(1e-39) * 1).item(),
        dict(matplotlib.rcParams.copy().items()),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        net.training,
        [(weight.requires_grad, weight.tolist()) for weight in net.parameters()],
        psutil.Process().children(),
    ]


@pytest.mark.slow
def test_one_changed_weight_runs_again_and_the_caller_is_left_as_it_was(there, tmp_path):
    net, before = in_a_notebook(NET)["net"], runs_in(there)
    net.conv.weight.data[0, 0, 0, 0] += 1e-3
    matplotlib.get_backend()  # which is chosen when first asked for
    state = process_state(net)
    result = atari_pb.evaluate(net, **SMALL)
    figure = result.plot(tmp_path / "ranking.png")
    assert process_state(net) == state
    random_size = short_count(result.ranking.set_index("method")["parameters"]["random"])
    assert runs_in(there).items() > before.items()
    assert set(runs_in(there)) - set(before) == {there / "results" / result.scores["file"][0]}
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == [
        f"Random ({random_size})",
        "*Net (3.46k)",
    ]
    assert (tmp_path / "ranking.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_kept_policy_takes_the_actions_that_its_run_took(there, nothing_starts):
    net = in_a_notebook(NET)["net"]
    file = atari_pb.evaluate(net, **SMALL).scores["file"][0]
    run = json.loads((there / "results" / file).read_text())
    policy, env = atari_pb.load_policy(file, code=net), make_env(EmulatorSpec(**run["settings"]["emulator"]))
    stack, _ = env.reset(seed=run["episodes"][0]["seed"])
    taken, agreed = [int(letter, 36) for letter in run["first_episode_actions"]], 0
    for action in taken:
        agreed += policy(stack[None])[0] == action
        stack, *_ = env.step(action)
    assert agreed >= 0.97 * len(taken) > 50  # a run also explores
    with pytest.raises(UserError, match="code"):
        atari_pb.load_policy(file)


@pytest.mark.slow
def test_the_command_prints_the_ranking_and_draws_it(there, nothing_starts, capsys, tmp_path):
    flags = ["--scale", "test", "--games", "breakout", "--config", "baselines=[]"]
    cli("evaluate", "random", "--plot", tmp_path / "ranking.pdf", *flags)
    assert "*1" in capsys.readouterr().out
    assert (tmp_path / "ranking.pdf").read_bytes().startswith(b"%PDF")
    assert "no encoder at lost.pth" in cli_error("evaluate", "lost.pth", *flags)


def test_a_lone_number_of_seeds_is_explained(tmp_path, capsys, nothing_starts):
    with chdir(tmp_path), pytest.raises(UserError):
        atari_pb.evaluate("random", seeds=3, **SMALL | {"games": []})
    assert "`seeds: 3` means one seed" in capsys.readouterr().err


@pytest.mark.slow
def test_a_failing_job_raises_its_cause(there):
    with pytest.raises(UserError, match=r"4, 84, 84|4 x 84 x 84") as refused:
        atari_pb.evaluate(nn.Conv2d(3, 8, 3), **SMALL)
    assert "Traceback" not in str(refused.value)


@pytest.mark.parametrize(
    ("encoder", "settings", "message"),
    [
        ("atx", {}, "Did you mean 'atc'"),
        (nn.Conv2d, {}, "neither a torch.nn.Module"),
        (None, {}, "is None"),
        ("random", {"games": ["Brekout"]}, "Did you mean 'Breakout'"),
        ("random", {"scenario": "offline"}, "offline_bc"),
        ("random", {"ofline_bc": {}}, "Did you mean 'offline_bc'"),
        ("random", {"scale": "tiny"}, "scale 'tiny'"),
        ("random", {"play": {"episodes": object()}}, "cannot be a setting"),
    ],
)
def test_a_mistake_is_raised_before_anything_is_written(tmp_path, nothing_starts, encoder, settings, message):
    with chdir(tmp_path), pytest.raises(UserError, match=message):
        atari_pb.evaluate(encoder, **SMALL | settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_interrupted_call_saves_and_the_same_call_goes_on(there):
    settings = {"scale": "test", "games": {"pretrain": ["Breakout"]}, "compute": {"device": "cpu"}}
    settings |= {"pretrain": {"checkpoints": [10], "held_out": None, "epochs": 12, "checks": 12}}
    settings |= {"method_settings": {"copy": {"step": 1}}}
    script = f"import atari_pb, signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n{OBJECTIVE}"
    caller = subprocess.Popen(
        [sys.executable, "-c", f"{script}\natari_pb.pretrain(Copy, **{settings})"], stderr=subprocess.PIPE, text=True
    )
    while not any("step " in log.read_text() for log in there.glob("results/logs/encoders/own_copy-*.log")):
        assert caller.poll() is None, caller.stderr.read()
        time.sleep(0.01)
    started = psutil.Process(caller.pid).children(recursive=True)
    caller.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in caller.communicate()[1]
    assert not psutil.wait_procs(started, timeout=20)[1]
    assert list(there.glob("results/resume/encoders/own_copy-*/state.safetensors"))

    path = atari_pb.pretrain(in_a_notebook(OBJECTIVE)["Copy"], **settings)
    assert "resuming from step" in (there / "results" / "logs" / "encoders" / f"{path.stem}.log").read_text()
    assert read_tensor_header(path)["settings"]["options"] == {"step": 1}
    assert atari_pb.load_encoder(path)(torch.zeros(1, 4, 84, 84)).ndim == 4


def test_the_papers_methods_are_ranked_on_the_same_games(tmp_path, monkeypatch):
    def make(study, targets, *_):
        for run in study.runs:  # as version 1 has them, without the networks' sizes
            encoder = make_here(Planner(study.settings, cluster=False), run.encoder)
            make_up_run(run.job, read_tensor_header(encoder)["sha256"])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("atari_pb.api.call.make", make)
    settings = SMALL | {"games": ["Boxing"], "seeds": range(3), "data": {"origin": {"id": "download"}}}
    result = atari_pb.evaluate("random", **settings | {"emulator": {"max_steps": 27_000}})
    ranking, published = result.ranking, ROOT / "atari_pb" / "catalogue" / "published"
    (boxing,) = (row for row in read_csv(published / "games.csv") if row["game"] == "Boxing")
    low, high = float(boxing["random_score"]), float(boxing["reference_score"])
    printed = [
        (float(row["score"]) - low) / (high - low)
        for row in read_csv(published / "scores.csv")
        if (row["scenario"], row["variant"], row["game"]) == ("offline_bc", "main", "Boxing")
    ]
    assert sorted(ranking["iqm"][ranking["source"] == "paper"]) == pytest.approx(sorted(printed))
    (yours,) = ranking[ranking["source"] == "yours"].itertuples()
    assert yours.rank == 1 + sum(score > yours.iqm for score in printed)
    assert (yours.iqm_low <= yours.iqm <= yours.iqm_high, yours.input) == (True, "4x84x84")
    assert "paper" in next(line for line in repr(result).splitlines() if "CURL" in line)
