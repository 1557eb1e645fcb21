"""Evaluation from the middle of held-out episodes."""

import gzip
import json
import re
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from atari_pb import AtariEnv, UserError
from atari_pb.files import sealed
from atari_pb.report.collect import collect
from atari_pb.scenarios.evaluator import Evaluator
from atari_pb.scenarios.open_data import SHIPPED
from atari_pb.scenarios.open_data.action_log import read_log
from atari_pb.scenarios.open_data.starts import Starts, first_start, logged_segments, start_rows
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.protocol import Play
from atari_pb.study.data_jobs import Task
from atari_pb.suites import suite_of
from tests.support.jobs import make_here, workflow
from tests.support.studies import ONE_RUN, ROOT, cli, study

pytestmark = pytest.mark.usefixtures("quick_starts")

STEPS = 40
SEGMENTS = {
    "methods": ["random"],
    "data": {"origin": "open"},
    "emulator": {"preset": "dopamine"},
    "play": {"episodes": 3, "segments": {"steps": STEPS}},
}


def shortened(game, rows):
    """A shipped log, whose segments start in its first rows."""
    log = read_log(next((SHIPPED / game).glob("run5-last-*")))
    return replace(log, settings=log.settings.model_copy(update={"rows": rows}))


@pytest.fixture(scope="module")
def log():
    return shortened("Frostbite", 700)


@pytest.fixture(scope="module")
def starts(log):
    return Starts.of(log, 6)


@given(
    lengths=st.lists(st.integers(40, 400), min_size=1, max_size=6), count=st.integers(1, 20), steps=st.integers(1, 99)
)
def test_starts_are_spread_evenly_over_the_middles_and_segments_end_with_their_episode(log, lengths, count, steps):
    total = sum(lengths)
    made_up = replace(log, lengths=lengths, points=list(range(total)), actions=[0] * total)
    places = [
        (end, time, length) for end, length in zip(accumulate(lengths), lengths, strict=True) for time in range(length)
    ]
    allowed = [row for row, (_, time, length) in enumerate(places[:700]) if length // 10 < time < int(0.7 * length)]
    rows = start_rows(made_up, count)
    gaps = np.diff([allowed.index(row) for row in rows])
    assert len(set(rows)) == count
    assert all(abs(gap - len(allowed) / count) < 1 for gap in gaps)
    expected = [sum(range(row, min(row + steps, places[row][0]))) for row in rows]
    assert [segment.score for segment in logged_segments(made_up, count, steps)] == expected


def test_more_segments_than_states_are_refused(log):
    with pytest.raises(UserError, match=r"play\.episodes asks for 701"):
        start_rows(log, 701)


def test_the_demonstrators_actions_give_its_frames_and_its_score_again_on_a_used_console(log, starts):
    env, seen = AtariEnv("Frostbite"), []
    stack, _ = env.reset(seed=log.seed)
    for action in log.actions[: 700 + STEPS]:
        before, (stack, _, ended, *_) = stack, env.step(action)
        seen.append((before, stack))
        stack = env.reset()[0] if ended else stack
    cases = zip(start_rows(log, 6), starts.states, logged_segments(log, 6, STEPS), strict=True)
    for row, start, logged in reversed(list(cases)):
        segment = suite_of("Frostbite").make_segment_env(log.settings.emulator, start, STEPS)
        assert np.array_equal(segment.reset(seed=row)[0], seen[row][0])
        stacks, rewards, ends, *_ = zip(*map(segment.step, logged.actions), strict=True)
        segment.close()
        assert np.array_equal(stacks, [after for _, after in seen[row : row + len(stacks)]])
        assert (sum(rewards), ends.index(True)) == (logged.score, len(logged.actions) - 1)
    assert sum(each.score for each in logged_segments(log, 6, STEPS)) > 0


def test_a_segment_does_not_depend_on_how_many_are_played_at_once(log, starts):
    def played(few_at_once):
        settings = Play(episodes=6, epsilon=0.2, segments={"steps": STEPS})
        evaluator = Evaluator(log.settings.emulator, settings, "run", starts=starts.states)
        return evaluator.play(lambda stacks, *_: stacks.sum((1, 2, 3)) % 18, few_at_once=few_at_once)

    assert played(True) == played(False)


def test_the_first_state_can_be_made_again_from_what_a_run_keeps(starts):
    again = first_start(json.loads(json.dumps(starts.first)), None)
    assert again.state == starts.states[0].state
    assert np.array_equal(again.stack, starts.states[0].stack)


def test_a_log_that_earns_other_rewards_gives_no_states(log):
    with pytest.raises(UserError, match="its rewards differ from those that were logged"):
        Starts.of(replace(log, actions=[0] * len(log.actions)), 2)


@pytest.mark.slow
def test_a_run_is_scored_between_a_random_agent_and_the_demonstrator_and_can_be_watched(tmp_path):
    flow = workflow(tmp_path, **SEGMENTS, games={"pretrain": ["Pong"], "finetune": ["Pong"]})
    for job in flow.study.everything:
        make_here(flow, job)
    (run,), normaliser = flow.study.runs, flow.study.normalisers[Task("Pong")]
    assert run.job.inputs["starts"] == normaliser.random.inputs["starts"]
    played, random, demonstrator = (read_run(job.path) for job in (run.job, normaliser.random, *normaliser.references))
    assert [(each["length"], each["cut_off"]) for each in played["episodes"]] == [(STEPS, False)] * 3
    log = shortened("Pong", 10_000)
    assert demonstrator["score"] == np.mean([sum(log.points[row : row + STEPS]) for row in start_rows(log, 3)])
    assert collect(flow.study, [run]).normalisers["near_ood", "Pong"] == (
        random["score"],
        demonstrator["score"],
        "open",
    )

    (states,) = run.job.inputs["starts"]
    content = json.loads(gzip.decompress(states.path.read_bytes()))
    content["versions"]["ale-py"] = "0.1"
    states.path.write_bytes(gzip.compress(json.dumps(sealed(content)).encode()))
    with pytest.raises(UserError, match=r"states of ale-py 0\.1\. Delete it"):
        Starts.load(states.path)

    cli("watch", run.job.path, "--out", tmp_path / "segment.gif")  # which needs no such file, and checks the score
    assert Image.open(tmp_path / "segment.gif").n_frames > STEPS / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"origin": "teacher"}}, "origin of Breakout is teacher"),
        ({"offline_bc": {"runs": [1, 5]}}, r"play\.segments\.run is 5, so that run must be held out"),
        ({"methods": ["blind"], "offline_bc": {"runs": [4]}}, r"validation_run is 4, so that run must be held out"),
        ({"methods": ["blind"], "play": {"segments": {"steps": 9, "run": 4}}}, "cannot be its `run`"),
        ({"report": {"normalisers": "human"}}, "Human scores are of whole episodes"),
    ],
)
def test_segments_that_would_leak_or_have_no_meaning_are_refused(changes, message):
    with pytest.raises(UserError, match=message):
        study(**ONE_RUN | SEGMENTS | changes)


def test_online_runs_and_held_actions_start_from_the_same_states():
    planned = study(**ONE_RUN | SEGMENTS | {"scenarios": ["offline_bc", "online_rl"]})
    jobs = [*(run.job for run in planned.runs), *planned.held_actions.values()]
    assert len(jobs) == 3
    assert len({(job.inputs["starts"], job.spec.starts, job.spec.play.episodes) for job in jobs}) == 1


def test_no_segment_starts_where_the_demonstrator_is_stuck():
    """This log is one episode, which earns nothing after its first 2,200 steps and runs on to the step limit."""
    stuck = shortened("Tutankham", 10_000)
    assert stuck.lengths == [27_000]
    assert not any(stuck.points[2200:])
    assert max(start_rows(stuck, 16)) < 0.7 * 2200
    assert all(segment.score > 0 for segment in logged_segments(stuck, 16, 400))


def test_the_open_benchmarks_games_are_those_that_pass_the_rule_in_the_docs(tmp_path):
    planned = study("open", methods=["random"], paths={"results": str(tmp_path)})
    documented = re.findall(r"^\| (\w+) \(.*\) \|", (ROOT / "docs" / "open-data.md").read_text(), re.MULTILINE)
    assert documented == [task.game for task in planned.tasks]
    assert set(planned.settings.games.pretrain) == {task.game for task in planned.tasks if task.distribution == "id"}
