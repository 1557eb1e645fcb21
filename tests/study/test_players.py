"""Data sets that are recorded here: by a user's policy, and by published DQN checkpoints."""

import gzip
import io
import json
import runpy
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import torch
from torch.nn import functional

from atari_pb import AtariEnv, UserError
from atari_pb.config.loading import read_yaml
from atari_pb.data.agent_files import AgentFiles
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.report.notes import study_note
from atari_pb.scenarios.run_file import first_episode_actions, read_run
from atari_pb.suites import TASKS
from tests.support.episodes import encoder, imported, plan, pretraining_slices
from tests.support.jobs import make_here
from tests.support.server import Handler, Server
from tests.support.studies import ROOT, Project, study

pytestmark = pytest.mark.usefixtures("quick_starts")

SMALL = {"pretrain": {"checkpoints": [4], "rows": 30, "held_out": None}, "emulator": {"max_steps": 20}}
AS_ORIGIN = SMALL | {"data": {"origin": {"id": "mine"}}, "offline_bc": {"rows": 30}}
POLICY = {"policy": "player.py:make"}
PLAYER = """
import numpy as np
from helper import OFFSET

class Cycle:
    def __init__(self, actions):
        self.actions = actions
    def reset(self):
        self.step = 0
    def __call__(self, observation):
        self.step += 1
        return self.actions[(self.step + OFFSET) % len(self.actions)]

def make(game):
    return Cycle(np.load(f"{game}.npy"))
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("player.py").write_text(PLAYER)
    Path("helper.py").write_text("OFFSET = -1")
    np.save("Breakout.npy", [1, 2, 3])


def stacks_of(piece):
    return WindowSampler([piece], Window(), TASKS[piece.game]).gather(np.arange(len(piece))).frames


@pytest.mark.slow
def test_a_policy_plays_is_reset_with_each_episode_and_can_be_the_reference():
    planner = plan(POLICY | {"normalisers": "player"}, play={"episodes": 2, "epsilon": 0}, **AS_ORIGIN)
    (piece,), (normaliser,) = pretraining_slices(planner), planner.study.normalisers.values()
    cycle = [1, 2, 3] * 7
    assert piece.actions.tolist() == cycle[:20] + cycle[:10]
    assert np.flatnonzero(piece.truncations).tolist() == [19]
    (job,) = normaliser.references
    run = read_run(make_here(planner, job), job.spec)
    assert (first_episode_actions(run), len({each["seed"] for each in run["episodes"]})) == (cycle[:20], 2)
    assert "mine, recorded here by player.py:make" in study_note(planner.study)


@pytest.mark.parametrize("purged", ["slices", "fingerprints"])
@pytest.mark.slow
def test_names_follow_the_code_its_imports_and_the_files_that_it_loads(purged):
    def name():
        return encoder(plan(POLICY, **SMALL)).name

    first = name()
    imported(POLICY, **SMALL)
    shutil.rmtree(f"results/{purged}")
    Path("player.py").write_text(PLAYER + "# a comment\n")
    assert name() == first
    np.save("Breakout.npy", [3, 2])
    second, planner = name(), plan(POLICY, **SMALL)
    np.save("Breakout.npy", [0, 1])
    with pytest.raises(UserError, match="something that it loads, has changed since the workflow started"):
        pretraining_slices(planner)
    np.save("Breakout.npy", [3, 2])
    assert imported(POLICY, **SMALL).actions[:3].tolist() == [3, 2, 3]
    assert name() == second != first
    np.save("Breakout.npy", [1, 2, 3])
    assert name() == first
    Path("helper.py").write_text("OFFSET = 0")
    assert name() not in (first, second)


@pytest.mark.slow
def test_a_function_may_be_the_policy_itself_and_its_draws_are_seeded():
    source = "import numpy as np\ndef make(obs, checkpoint, low):\n    return np.random.choice([low, checkpoint])"
    Path("player.py").write_text(source)
    own = POLICY | {"arguments": {"low": 1}, "actions": "full"}
    first = imported(own, **SMALL).actions.tolist()
    shutil.rmtree("results")
    assert imported(own, **SMALL).actions.tolist() == first
    assert set(first) == {1, 3}  # FIRE, and the full set's LEFT
    assert [run.variant for run in plan(own, ablations=["expert"]).study.runs] == ["main", "expert"]
    Path("player.py").write_text("def make(obs):\n    return 2")
    assert [run.variant for run in plan(POLICY, ablations=["expert", "1m"]).study.runs] == ["main", "1m"]
    assert "every action is 2" in imported(POLICY, **SMALL).header["origin"]["warnings"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def maek(): ...", "does not define make. .*Did you mean 'maek'"),
        ("def make(path): ...", "needs `path`. Give it under datasets.mine.arguments"),
        ("def make(): ...", "returned a NoneType"),
        ("def make(obs): return 11", "gave 11, and an action of Breakout is one of 0 to 3.*`actions: full`"),
        ("def make(obs): return [0.1, 0.2, 0.3, 0.4]", "gave 4 values"),
        ("def make(obs): return None", "gave None"),
    ],
)
@pytest.mark.slow
def test_a_policy_that_cannot_play_is_explained(source, message):
    Path("player.py").write_text(source)
    with pytest.raises(UserError, match=message):
        imported(POLICY, **SMALL)


@pytest.mark.slow
def test_the_stable_baselines_example_records_its_agents_actions():
    example = ROOT / "examples" / "sb3_policy.py"
    agent, own = runpy.run_path(example)["new_agent"]("Breakout"), {"policy": f"{example}:policy"}
    with pytest.raises(UserError, match=r"no agent at agents/Breakout\.zip"):
        imported(own, **SMALL)
    Path("agents").mkdir()
    names = set()
    for liked in ([1, 3], [0, 2]):
        with torch.no_grad():
            agent.policy.action_net.bias[:] = -30
            agent.policy.action_net.bias[liked] = 0
        agent.save("agents/Breakout.zip")
        piece = imported(own, **SMALL)
        assert set(piece.actions) == set(liked)
        names.add(piece.path)
    assert len(names) == 2


def dqn_weights(seed, actions=4):
    """The last layer is centred on real frames, so that the best action depends on the picture."""
    generator, weights = torch.Generator().manual_seed(seed), {}
    shapes = [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136), (actions, 512)]
    for layer, shape in zip(["features.0", "features.2", "features.4", "head.0", "head.2"], shapes, strict=True):
        weights[f"_AtariNet__{layer}.weight"] = torch.randint(-1, 2, shape, generator=generator) / 16
        weights[f"_AtariNet__{layer}.bias"] = torch.randint(-1, 2, shape[:1], generator=generator) / 4
    env = AtariEnv("Breakout")
    env.reset(seed=0)
    weights["_AtariNet__head.2.bias"] -= q_values(weights, np.array([env.step(1)[0] for _ in range(12)]))[4:].mean(0)
    return weights


def q_values(weights, stacks):
    layers, values = list(weights.values()), torch.tensor(stacks) / 255
    for number, stride in enumerate((4, 2, 1)):
        values = functional.conv2d(values, *layers[2 * number : 2 * number + 2], stride).relu()
    return functional.linear(functional.linear(values.flatten(1), *layers[6:8]).relu(), *layers[8:])


def write_checkpoint(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, saved := io.BytesIO())
    Path(path).write_bytes(gzip.compress(saved.getvalue(), 1))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A bucket's content, and the weights of each file."""
    root, weights = tmp_path_factory.mktemp("published"), {3_750_000: dqn_weights(0), 50_000_000: dqn_weights(1)}
    for steps, each in weights.items():
        path = root / f"bucket/rl/DQN_modern/Breakout/0/model_{steps:08d}.gz"
        write_checkpoint(path, {"estimator_state": each, "step": np.int64(steps)})
    write_checkpoint(root / "bucket/rl/C51_classic/Breakout/0/model_04000000.gz", {})
    return root, weights


def agents(location):
    return {"layout": "atari_agents", "location": str(location), "epsilon": 0}


def assert_played_by(piece, weights):
    best = q_values(weights, stacks_of(piece)).argmax(1).tolist()
    assert piece.actions.tolist() == best and len(set(best)) > 1


@pytest.mark.slow
def test_a_folder_of_checkpoints_records_with_the_nearest_and_is_called_a_substitute(published):
    root, weights = published
    shutil.copytree(root / "bucket", "copy")
    planner = plan(agents("copy"), **AS_ORIGIN)
    assert_played_by(pretraining_slices(planner)[0], weights[3_750_000])
    (demonstration,) = planner.study.runs[0].job.inputs["slices"]
    assert demonstration.extras.file.name == "model_50000000.gz"
    ((reference,),) = (each.references for each in planner.study.normalisers.values())
    assert len(first_episode_actions(read_run(make_here(planner, reference), reference.spec))) == 20
    note = study_note(planner.study, planner.study.tasks)
    assert "mine, a substitute for DQN Replay" in note and "the data set's demonstrator" in note

    assert encoder(plan(agents(root), **AS_ORIGIN)).name == encoder(planner).name
    shutil.copy(demonstration.extras.file, "copy/rl/DQN_modern/Breakout/0/model_03750000.gz")
    assert encoder(plan(agents("copy"), **AS_ORIGIN)).name != encoder(planner).name
    shutil.rmtree("results/slices")
    with pytest.raises(UserError, match="has changed since the workflow started"):
        pretraining_slices(planner)


class Bucket(Handler):
    """Lists one object a page, as Google Cloud Storage's JSON interface may."""

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path != "/storage/v1/b/bucket/o":
            return super().do_GET()
        self.server.requests.append("listing")
        if status := self.server.fault("listing"):
            return self.reply(status)
        query, root = {key: value for key, (value,) in parse_qs(url.query).items()}, self.server.root / "bucket"
        names = sorted(str(path.relative_to(root)) for path in root.rglob("*.gz"))
        names, page = [name for name in names if name.startswith(query["prefix"])], int(query.get("pageToken", 0))
        more = {"nextPageToken": str(page + 1)} if page + 1 < len(names) else {}
        self.reply(200, json.dumps(({"items": [{"name": names[page]}]} if names else {}) | more).encode())


@pytest.mark.slow
def test_a_bucket_is_listed_once_and_each_checkpoint_fetched_once(published, tmp_path):
    root, weights = published
    with Server(root, Bucket) as server:
        settings = SMALL | {"pretrain": SMALL["pretrain"] | {"checkpoints": [3, 4]}, "data": {"backoff_seconds": 0}}
        planner = plan(agents(f"{server.url}/bucket/rl"), **settings)
        assert server.requests == []
        server.fail("listing", 503)
        first = encoder(planner).inputs["slices"][0]
        Project(tmp_path, planner.settings.model_dump(mode="json")).run(str(first.path))
        for piece in pretraining_slices(planner):
            assert_played_by(piece, weights[3_750_000])
        assert server.requests.count("listing") == 1 + 3
        assert server.sent == (root / "bucket/rl/DQN_modern/Breakout/0/model_03750000.gz").stat().st_size
        with pytest.raises(UserError, match="has no <Game>/<seed>/model_<steps>"):
            imported(agents(f"{server.url}/bucket/moved"), **SMALL)
        with pytest.raises(UserError, match="has no agent for Pong"):
            imported(agents(f"{server.url}/bucket/rl"), games={"pretrain": ["Pong"]}, **SMALL)


class LeavesATrace:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_a_checkpoint_of_anything_but_these_weights_is_refused(published):
    weights, path = published[1][3_750_000], "odd/Breakout/0/model_1.gz"
    small = {name: value for name, value in weights.items() if "head.0.weight" not in name}
    for content, message in (
        ({"estimator_state": small, "extra": LeavesATrace()}, "is not a whole PyTorch checkpoint of plain tensors"),
        ({"model": small}, "has no `estimator_state`"),
        ({"estimator_state": small}, "is not a DQN with 4 actions: `head.0.weight` is absent"),
    ):
        write_checkpoint(path, content)
        with pytest.raises(UserError, match=f"{path} {message}"):
            imported(agents("odd"), **SMALL)
    assert not Path("unpickled").exists()


def test_runs_take_the_seeds_in_turn_and_the_nearest_checkpoint():
    steps = (250_000, 3_750_000, 7_000_000, 10_000_000, 50_000_000)
    files = AgentFiles([f"Skiing/{seed}/model_{each}.gz" for seed in range(3) for each in steps], "here")
    chosen = [files.nearest("Skiing", run, number) for run, number in ((1, 1), (2, 5), (3, 6), (4, 9), (5, "last"))]
    assert chosen == [f"Skiing/{seed}/model_{each}.gz" for seed, each in zip((0, 1, 2, 0, 1), steps, strict=True)]
    with pytest.raises(UserError, match="has agents in a and in b"):
        AgentFiles(["a/Pong/0/model_1.gz", "b/Pong/0/model_1.gz"], "here")


def test_the_ready_file_gives_the_14_games_to_the_agents_and_trains_no_recorder():
    settings, lacking = (read_yaml(ROOT / "configs" / f"{name}_missing.yaml") for name in ("substitute", "skip"))
    whole = study("paper", methods=["bc"], scenarios=["offline_bc"], ablations=[], **settings)
    recorded = {job.spec.emulator.game for job in whole.jobs.values() if job.rule == "record_policy"}
    assert recorded == set(lacking["games"]["exclude"])
    assert not recorded & {job.spec.game for job in whole.jobs.values() if job.rule == "download"}
    assert {job.spec.role for job in whole.jobs.values() if job.rule == "train_agent"} == {"expert"}


@pytest.mark.slow
def test_a_newer_checkpoint_is_another_policy_though_it_draws_without_a_seed():
    Path("player.py").write_text(
        "import glob, numpy as np\ndef make():\n"
        "    actions, rng = np.load(max(glob.glob('*.npy'))), np.random.default_rng()\n"
        "    return lambda observation: rng.choice(actions)"
    )
    first = encoder(plan(POLICY, **SMALL)).path
    assert encoder(plan(POLICY, **SMALL)).path == first
    np.save("newer.npy", [0, 1])
    assert encoder(plan(POLICY, **SMALL)).path != first
