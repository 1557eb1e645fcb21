"""Players on the console's memory, logs of their actions, and the benchmark that comes with the package."""

import gzip
import json
import re
import shutil
import socket
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from ale_py import roms
from hypothesis import given, settings
from hypothesis import strategies as st

from atari_pb import AtariEnv, UserError, open_slice
from atari_pb.catalogue import PROTOCOLS
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.cli import doctor
from atari_pb.config.loading import load_settings, read_yaml
from atari_pb.config.scale_version import versioned_protocol
from atari_pb.cost.plan import describe
from atari_pb.errors import Interrupted
from atari_pb.report.notes import study_note
from atari_pb.report.reports import Reports
from atari_pb.scenarios.open_data import SHIPPED, LogSpec, action_log, shipped_reference
from atari_pb.scenarios.open_data.action_log import log_actions, read_log
from atari_pb.scenarios.open_data.player import Player, PlayerTrainer
from atari_pb.scenarios.open_data.starts import Starts
from atari_pb.scenarios.ppo.trainer import roll_out
from atari_pb.scenarios.reference import measure
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.jobs import EmulatorSpec, digest
from atari_pb.specs.validation import overridden
from atari_pb.study.data_jobs import Task
from atari_pb.study.jobs import unfinished
from atari_pb.study.study import Study
from atari_pb.suites import suite_of
from atari_pb.suites.atari.games import GAMES
from atari_pb.training.resume import Resume
from tests.support import mirrors
from tests.support.jobs import make_here, state_path, workflow
from tests.support.studies import ONE_RUN, ROOT, Project, cli, names_in, on_cpu, read_csv, study

pytestmark = pytest.mark.usefixtures("quick_starts")

BREAKOUT = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=27_000)
OPEN = {"data": {"origin": "open"}}
TINY_PLAYER = {
    "rows": 200,
    "width": 16,
    "ppo_by_game": {"Breakout": {"steps": 640}},
    "ppo": {"steps": 640, "environments": 2, "rollout": 32},
}
ROWS = 1100


def log_spec(rows=ROWS, **changes):
    return LogSpec(emulator=BREAKOUT, player="", run=1, checkpoint="last", rows=rows, temperature=1).model_copy(
        update=changes
    )


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    return log_actions(log_spec(), lambda *_: int(rng.integers(4)))


@pytest.fixture(scope="module")
def by_hand(log):
    """Each step's frame, reward and end, from a plain loop over the emulator."""
    env, rows = AtariEnv("Breakout"), []
    stack, _ = env.reset(seed=log.seed)
    for action in log.actions:
        after, reward, terminated, _, _ = env.step(action)
        rows.append((stack[-1], reward, terminated))
        stack = env.reset()[0] if terminated else after
    return tuple(map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize(("game", "mode"), [("Breakout", None), ("Breakout", 7), ("Seaquest", None)])
@pytest.mark.slow
def test_the_game_in_memory_is_the_game_on_the_screen(game, mode):
    spec = EmulatorSpec(game=game, preset="dopamine", max_steps=300, mode=mode)
    ram, screen = suite_of(game).make_ram_env(spec), AtariEnv.from_spec(spec)
    ram.reset(seed=5), screen.reset(seed=5)
    seen = Counter()
    for action in np.random.default_rng(1).integers(ram.action_space.n, size=700).tolist():
        before = screen.ale.getRAM()
        (stack, *outcome, info), (_, *expected, expected_info) = ram.step(action), screen.step(action)
        assert np.array_equal(stack[:, 0], [before, screen.ale.getRAM()])
        assert (outcome, info["return_ends"]) == (expected, expected_info["life_lost"])
        seen.update(lives=info["return_ends"], ends=any(outcome[1:]))
        if any(outcome[1:]):
            ram.reset(), screen.reset()
    assert seen["lives"] and seen["ends"]


@settings(max_examples=4)
@given(rows=st.sampled_from([1, 500, 501, ROWS]))
@pytest.mark.slow
def test_a_replay_is_what_the_emulator_shows(log, by_hand, rows):
    piece, (frames, rewards, ends) = log.replay(rows).opened(), by_hand
    assert np.array_equal(piece.frames, frames[:rows])
    assert piece.actions.tolist() == log.actions[:rows]
    assert np.array_equal(piece.rewards, np.sign(rewards[:rows]))
    assert np.array_equal(piece.terminals, ends[:rows])
    end = rows + np.argmax(ends[rows - 1 :])
    assert piece.tail_return == np.sign(rewards[rows:end]).sum()


@given(max_steps=st.integers(1, 400))
def test_the_players_episodes_are_cut_off_as_a_runs_are(log, by_hand, max_steps):
    _, rewards, ends = by_hand
    whole = np.split(rewards, np.flatnonzero(ends)[:-1] + 1)
    assert ends[-1] and len(whole) > 3
    expected = [(each[:max_steps].sum(), len(each) > max_steps, min(len(each), max_steps)) for each in whole]
    assert [(each.score, each.cut_off, len(each.actions)) for each in log.episodes(max_steps)] == expected


@settings(max_examples=6)
@given(row=st.integers(0, ROWS - 1))
@pytest.mark.slow
def test_one_changed_action_is_caught_even_if_the_game_ignores_it(log, row):
    actions = [*log.actions]
    actions[row] ^= 1  # NOOP and FIRE do the same while the ball is in play
    with pytest.raises(UserError, match=rf"transitions {row // 500 * 500:,} to .* no data was made"):
        replace(log, actions=actions).replay(ROWS)


def test_an_emulator_that_draws_otherwise_is_named_and_gives_no_data(log, monkeypatch):
    monkeypatch.setattr(action_log, "make_env", lambda spec, _: AtariEnv.from_spec(spec.model_copy(update={"mode": 1})))
    with pytest.raises(UserError, match=r"transitions 0 to 499 .*pip install ale-py==0\.10\.1"):
        replace(log, versions={"ale-py": "0.10.1"}).replay(10)


def test_another_rom_is_refused(log, tmp_path):
    content = bytearray(roms.get_rom_path("breakout").read_bytes())
    content[100] ^= 1
    (tmp_path / "breakout.bin").write_bytes(content)
    with pytest.raises(UserError, match="this ROM is not the one"):
        log.replay(10, tmp_path)


@pytest.mark.parametrize("shipped", [False, True])
@pytest.mark.parametrize("damage", ["edited", "cut short", "empty"])
def test_a_damaged_log_says_how_to_get_it_back(log, tmp_path, monkeypatch, shipped, damage):
    log.save(path := tmp_path / "a.gz")
    assert read_log(path) == log
    content = json.loads(gzip.decompress(whole := path.read_bytes()))
    content["points"][-1] += 1
    edited = gzip.compress(json.dumps(content).encode())
    path.write_bytes({"edited": edited, "cut short": whole[:-30], "empty": b""}[damage])
    if shipped:
        monkeypatch.setattr(action_log, "SHIPPED", tmp_path)
    with pytest.raises(UserError, match="Install atari-pb again" if shipped else "Delete it"):
        read_log(path)


# ---- the player


def player_job(flow):
    return next(job for job in flow.study.jobs.values() if job.rule == "train_player")


def test_a_lost_life_ends_the_return_and_advantages_are_normalised(tmp_path):
    spec = player_job(workflow(tmp_path, **OPEN, open_data=TINY_PLAYER)).spec
    rollouts = {}
    for on in (False, True):
        ppo = {"rollout": 100, "gae_lambda": 1, "episodic_life": on, "normalise_advantages": on}
        trainer = PlayerTrainer(overridden(spec, {"ppo": ppo}, ""), on_cpu())
        trainer.agent.head[-1].bias.data[-1] = 10  # with inputs that are not yet scaled, every state has one value
        with trainer.running():
            rollouts[on], _ = roll_out(trainer.agent, trainer.envs, 0)
    lives = rollouts[True].inputs[:, 1, 0, 57].view(100, 2).int()
    lost = lives[1:] < lives[:-1]
    assert lost.sum() >= 2
    assert rollouts[True].returns.view(100, 2)[:-1][lost].abs().max() < 1e-4
    assert rollouts[False].returns.view(100, 2)[:-1][lost].min() > 0.5
    assert (rollouts[True].advantages.mean(), rollouts[True].advantages.std(correction=0)) == pytest.approx(
        (0, 1), abs=1e-4
    )
    assert rollouts[False].advantages.mean() < -1


@pytest.mark.slow
def test_a_stopped_player_goes_on_to_the_same_checkpoints(tmp_path, monkeypatch):
    calm, stopped = (workflow(tmp_path / name, **OPEN, open_data=TINY_PLAYER) for name in ("calm", "stopped"))
    expected = safetensors.torch.load_file(make_here(calm, player_job(calm)))
    assert expected["0.count"].tolist() == list(range(11))  # ten iterations, and a checkpoint after each
    save_if_due = Resume.save_if_due

    def stopping(resume, step, state):
        resume.stop_signal = 15 * (step == 256)
        save_if_due(resume, step, state)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resume, "save_if_due", stopping)
        make_here(stopped, player_job(stopped))
    assert state_path(stopped, player_job(stopped)).exists()
    resumed = safetensors.torch.load_file(make_here(stopped, player_job(stopped)))
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_a_game_that_stops_early_trains_the_start_of_a_longer_training(tmp_path):
    def checkpoints(name, **ppo):
        flow = workflow(tmp_path / name, **OPEN, open_data=TINY_PLAYER | {"ppo_by_game": {"Breakout": ppo}})
        return safetensors.torch.load_file(make_here(flow, player_job(flow)))["0.layers.0.weight"]

    whole = checkpoints("whole", steps=640, anneal_steps=None)
    assert torch.equal(checkpoints("half", steps=320, anneal_steps=640)[10], whole[5])
    assert not torch.equal(checkpoints("steep", steps=320, anneal_steps=None)[10], whole[5])


@pytest.mark.slow
def test_the_player_learns_and_its_logs_show_it(tmp_path):
    flow = workflow(tmp_path, **OPEN, open_data={"ppo_by_game": {"Breakout": {"steps": 30_000, "environments": 16}}})
    path, scores = make_here(flow, player_job(flow)), []
    for checkpoint in (0, "last"):
        spec = log_spec(1500, checkpoint=checkpoint, temperature=0.5)
        scores.append(np.mean([each.score for each in log_actions(spec, Player(path, spec)).episodes(27_000)]))
    assert scores[0] < 2.5 < 3.5 < scores[1]  # a random agent scores 1.7 by the paper


@pytest.mark.slow
def test_a_game_and_a_mode_without_logs_train_their_players_in_the_workflow(tmp_path):
    games = {"games": {"pretrain": ["Breakout"], "finetune": ["Breakout"]}, "mode_change": {"games": ["Breakout"]}}
    project = Project(tmp_path, ONE_RUN | OPEN | games | {"open_data": TINY_PLAYER})
    assert project.planned("results/tables/scores.csv")["train_player"] == 2
    project.run("--cores", "1", "results/tables/scores.csv")
    rows = read_csv(project.results / "tables" / "scores.csv")
    assert [(row["distribution"], row["data"], row["normalized_by"]) for row in rows] == [
        ("id", "open", "open"),
        ("mode_change", "open", "open"),
    ]
    (reference,) = project.results.glob("references/Breakout/open-*.json")
    cli("watch", reference, "--out", tmp_path / "player.gif")  # which checks the score against the emulator

    # The logs alone bring the slices back.
    before = {path: open_slice(path).header["sha256"] for path in project.results.glob("slices/*/*.slice")}
    for folder in ("slices", "players"):
        shutil.rmtree(project.results / folder)
    project.run("--cores", "1", *(str(path.relative_to(tmp_path)) for path in before))
    assert {path: open_slice(path).header["sha256"] for path in before} == before
    assert not (project.results / "players").exists()


# ---- what is shipped


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    methods = ["blind", "random", "random_motion", "random_centred", "e2e_cnn", "bc"]
    return study("open", methods=methods, paths={"results": str(tmp_path_factory.mktemp("open"))})


def test_the_benchmark_needs_the_shipped_logs_and_nothing_else(benchmark):
    rules = Counter(job.rule for job in unfinished(Reports(benchmark).study.everything))
    assert not {"train_player", "log_actions", "download", "train_agent"} & set(rules)
    games = Counter(task.distribution for task in benchmark.tasks)
    assert games == {"id": 9, "near_ood": 4, "far_ood": 3}
    assert {sum(job.spec.rows for job in benchmark.main.demonstrations(task)) for task in benchmark.tasks} == {20_000}
    assert benchmark.main.pretraining.rows() == 900_000
    used = {SHIPPED / job.spec.log.name for job in benchmark.jobs.values() if job.rule == "replay_log"}
    assert used <= set(SHIPPED.glob("*/*"))
    assert sum(path.stat().st_size for path in SHIPPED.glob("*/*")) < 5e6


@pytest.mark.slow
def test_the_shipped_scores_of_a_random_agent_are_the_benchmarks_and_are_what_it_scores(benchmark, tmp_path):
    jobs = {task.game: each.random for task, each in benchmark.normalisers.items()}
    assert {shipped_reference(job.path) for job in jobs.values()} == set(SHIPPED.glob("*/*.json"))
    flow = workflow(tmp_path, scale="open", methods=["random"], games={"finetune": ["Surround"]})  # it dies soon
    job = flow.study.normalisers[Task("Surround")].random
    copied = read_run(make_here(flow, job), job.spec)
    episodes, _ = measure(job.spec, starts=Starts.load(job.inputs["starts"][0].path).states)
    assert copied["episodes"] == [each.summary() for each in episodes]


def test_version_2_is_still_the_same_protocol(benchmark):
    """A run's name covers its settings, its data and its encoder. If this fails, the scale needs a new version."""
    names = sorted(f"{job.path.parent.name}/{job.name}" for job in benchmark.jobs_for(benchmark.runs))
    assert (benchmark.settings.version, digest(names)) == (2, "4da6b041")
    with_all_methods = load_settings(ROOT, {"scale": "open", "methods": list(BUILT_IN)})
    assert json.loads((PROTOCOLS / "open.json").read_text()) == versioned_protocol(with_all_methods)


@pytest.mark.parametrize("game", sorted(path.name for path in SHIPPED.iterdir()))
@pytest.mark.slow
def test_each_shipped_game_replays_and_has_the_share_of_dqns_score_that_the_docs_give(game, tmp_path):
    own = {"games": {"finetune": [game]}, "data": {"origin": "open"}, "emulator": {"max_steps": 27_000}}
    flow = workflow(tmp_path, scale="overnight", methods=["random"], **own)
    (reference,) = flow.study.normalisers[Task(game)].references
    score, task = read_run(make_here(flow, reference))["score"], GAMES[game]
    share = (score - task.random_score) / (task.reference_score - task.random_score)
    assert re.search(rf"^\| {game} \|.* {share:.2f} \|$", (ROOT / "docs" / "open-data.md").read_text(), re.MULTILINE)
    assert share >= 0.5 or game not in read_yaml(ROOT / "scales" / "overnight.yaml")["games"]["finetune"]
    assert len(open_slice(make_here(flow, flow.study.data.slice(Task(game), 5, "last", 500)))) == 500


@pytest.mark.parametrize(
    ("overrides", "trains"),
    [
        ({"offline_bc": {"rows": 300}, "emulator": {"max_steps": 50, "preset": "atari_pb"}}, False),
        ({"offline_bc": {"rows": 10_001}}, True),
        ({"offline_bc": {"runs": [6]}}, True),
        ({"open_data": {"ppo": {"lr": 0.1}}}, True),
        ({"open_data": {"ppo_by_game": {"breakout": {"steps": 2_000_000}}}}, True),
    ],
)
def test_a_player_is_trained_for_whatever_is_not_shipped(overrides, trains):
    planned = study("open", methods=["random"], games={"finetune": ["Breakout"]}, **overrides)
    assert any(job.rule == "train_player" for job in planned.jobs.values()) == trains


@pytest.mark.slow
def test_the_note_gives_the_version_only_for_the_protocol_as_it_ships(tmp_path):
    def note(**overrides):
        return study_note(study("open", **overrides))

    assert "Scale: open, version 2." in note()
    assert "Scale: open, version 2." in note(methods=["mine"], method_settings={"mine": {"like": "bc", "lr": 1}})
    assert "not its version 2, since it differs in offline_bc.lr." in note(offline_bc={"lr": 1})
    assert "differs in method_settings.bc.lr." in note(method_settings={"bc": {"lr": 1}})
    assert "differs in open_data.temperature." in note(open_data={"temperature": 1})
    cli("init", tmp_path)
    (tmp_path / "config.yaml").write_text((ROOT / "config.yaml").read_text().replace("intensity: 0.05", "intensity: 0"))
    assert "differs in augmentation.intensity." in study_note(Study(load_settings(tmp_path, {"scale": "open"})))


def test_one_origin_for_all_games_stays_under_a_later_entry_for_one():
    planned = study("open", methods=["random"], data={"origin": {"pong": "teacher"}}, play={"segments": None})
    assert [planned.data.origin(Task(game)) for game in ("Pong", "Seaquest", "Klax")] == ["teacher", "open", "open"]


def test_compare_draws_no_open_scores_beside_the_papers(tmp_path, capsys):
    (tmp_path / "scores.csv").write_text("method,game,seed,score,normalized_by\natc,Pong,0,3,open\n")
    cli("compare", tmp_path / "scores.csv", "--out", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["summary.csv"]
    assert "not ranked beside the paper" in capsys.readouterr().err


# ---- the bigger scales


@pytest.mark.parametrize("scale", ["quick", "single_gpu", "paper"])
@pytest.mark.slow
def test_one_setting_frees_a_scale_of_downloads_and_of_the_papers_axis(scale):
    reports = Reports(study(scale, **OPEN, methods=["random", "atc"], seeds=[0]))
    assert not {"download", "slice", "train_agent"} & {job.rule for job in reports.study.jobs.values()}
    assert {each.source for each in reports.study.normalisers.values()} == {"open"}
    assert not {"beside_paper", "reproduction"} & names_in(reports)
    if scale == "paper":
        players = {job.path.parent.name for job in reports.study.jobs.values() if job.rule == "train_player"}
        assert {"Klax", "Venture", "Breakout-mode7"} <= players
        assert "Downloads: none." in describe(reports.study, timing=False)


def test_a_config_without_the_section_says_how_to_get_it():
    older = load_settings(ROOT, {"scale": "test", **OPEN}).model_copy(update={"open_data": None})
    with pytest.raises(UserError, match="init --upgrade"):
        Study(older)


def test_doctor_asks_the_sources_and_offers_open_data_for_the_rest(server, tmp_path):
    mirrors.write_dqn_replay(server.root, mirrors.joined(mirrors.made_up_episodes([30])), checkpoint=50)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}"
        data = {
            "origin": "download",
            "sources": [{"layout": "dqn_replay", "location": at} for at in (dead, server.url)],
        }

        def findings(*games):
            overrides = {"methods": ["random"], "games": {"finetune": games}, "paths": {"results": str(tmp_path)}}
            return list(doctor.sources(study(**ONE_RUN | overrides, data=data)))

        assert [state for state, _ in findings("Breakout")] == ["note", "ok"]
        _, (_, partly), (state, offer) = findings("Breakout", "Venture")
    assert "has 1 of 2 games" in partly
    assert state == "FAIL"
    assert "'data={origin: {Venture: open}}'" in offer
    assert "hours of one core here, with the training of 1 demonstrator." in offer
