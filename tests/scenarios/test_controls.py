"""The controls, the spread of demonstrations, and accuracy on demonstrations that are held out."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from atari_pb import UserError, load_encoder, load_policy, open_slice
from atari_pb.cost.groups import Capacity, run_groups
from atari_pb.report.collect import collect
from atari_pb.scenarios.controls import with_control
from atari_pb.scenarios.offline_bc.blind import RANDOM_TAPE, TIMED_TAPE, Blind
from atari_pb.scenarios.offline_bc.demonstrations import SpreadSampler
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.jobs import EmulatorSpec
from tests.support.jobs import make_here, workflow
from tests.support.studies import ONE_RUN, numbered_slice, study

pytestmark = pytest.mark.usefixtures("quick_starts")

BREAKOUT = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=100)
RAW_FRAMES = {"model": {"backbone": "nature_cnn"}, "compute": {"keep_policies": True}}


def stacks_of(piece):
    """Every row's stack, built without the sampler."""
    stacks = []
    for rows in piece.episodes():
        frames = np.concatenate([np.zeros((3, 84, 84), np.uint8), piece.frames[rows.start : rows.stop]])
        stacks += [frames[step : step + 4] for step in range(len(frames) - 3)]
    return np.array(stacks)


def finished(folder, method, **overrides):
    flow = workflow(folder, methods=[method], **overrides)
    (run,) = flow.study.runs
    make_here(flow, run.job)
    return flow, run


@given(rows=st.integers(1, 60), most=st.none() | st.integers(1, 80))
def test_cloned_transitions_are_spread_evenly_over_the_rows(rows, most):
    sampler = SpreadSampler([numbered_slice([0] * rows, [""] * rows).opened()], most)
    batch = sampler.gather(np.arange(len(sampler)))
    taken = batch.frames[:, -1, 0, 0].astype(int) - 1
    assert len(set(taken)) == len(taken) == min(rows, most or rows)
    assert np.all(np.abs(np.diff([*taken, rows]) - rows / len(taken)) < 1)
    assert np.array_equal(batch.actions[:, 0], taken % 4)
    assert np.array_equal(sampler.stack_rows()[:, -1], taken)


def test_a_tape_repeats_a_demonstration_from_the_same_time_or_from_anywhere():
    ends = [*[""] * 5, "ended", *[""] * 8, "ended"]  # its actions are 0, 1, 2, 3, 0, 1, and then 2, 3, 0, ...
    blind, rng = Blind(BREAKOUT, [numbered_slice([0] * 15, ends).opened()]), np.random.default_rng(0)

    def tapes(policy, time):
        return {tuple(blind.tape(policy, time, 2, rng)) for _ in range(60)}

    assert tapes(TIMED_TAPE, 1) == {(1, 2), (3, 0)}
    assert tapes(TIMED_TAPE, 6) == {(0, 1)}  # only the second episode is so long
    assert tapes(RANDOM_TAPE, 6) == tapes(TIMED_TAPE, 50) == {(0, 1), (1, 2), (2, 3), (3, 0), (2, 0)}
    assert tapes("hold action 3", 0) == {(3, 3)}
    assert blind.accuracy("hold action 3", numbered_slice([0] * 15, ends).opened(), 0) == 3 / 15


@pytest.mark.slow
def test_blind_plays_the_policy_that_was_best_in_other_episodes(tmp_path):
    flow, run = finished(tmp_path, "blind", emulator={"max_steps": 120})
    played, choice = read_run(run.job.path), read_run(run.job.inputs["choice"][0].path)
    scores = choice["score_by_policy"]
    assert {RANDOM_TAPE, TIMED_TAPE} < set(scores)
    assert scores[played["policy"]] == max(scores.values()) == choice["score"] > min(scores.values())
    assert not {each["seed"] for each in played["episodes"]} & {each["seed"] for each in choice["episodes"]}
    assert 0 < collect(flow.study, [run]).scores["held_out_accuracy"].item() < 1
    with pytest.raises(UserError, match="has no network"):
        load_policy(run.job.path)


@pytest.mark.slow
def test_random_motion_is_the_untrained_backbone_on_frame_differences(tmp_path):
    _, run = finished(tmp_path, "random_motion", **RAW_FRAMES)
    images = torch.rand(2, 4, 84, 84, generator=torch.Generator().manual_seed(0))
    newest = images[:, 3:]
    differences = torch.cat([newest - newest.mean((2, 3), keepdim=True), 8 * (images[:, :3] - newest)], 1)
    torch.testing.assert_close(load_policy(run.job.path).backbone(images), load_encoder(run.encoder.path)(differences))
    assert (
        run.encoder.path
        == study(**ONE_RUN | RAW_FRAMES | {"methods": ["random"]}, paths={"results": tmp_path}).runs[0].encoder.path
    )


def test_a_backbone_that_takes_differences_itself_does_not_get_them_twice():
    from atari_pb.models.backbones import small_cnn
    from atari_pb.suites import DEFAULT_OBSERVATIONS

    (run,), backbone = study(**ONE_RUN | {"methods": ["random_motion"]}).runs, small_cnn(DEFAULT_OBSERVATIONS)
    assert with_control(run.job.spec, backbone) is backbone


@pytest.mark.slow
def test_random_centred_has_features_of_mean_0_and_deviation_1_over_the_demonstrations(tmp_path):
    _, run = finished(tmp_path, "random_centred", **RAW_FRAMES)
    stacks = stacks_of(open_slice(run.job.inputs["slices"][0].path))
    features = load_policy(run.job.path).backbone(torch.from_numpy(stacks) / 255)
    assert features.mean(0).abs().max() < 1e-3
    assert features.square().mean().item() == pytest.approx(1, rel=1e-3)


def test_centred_runs_share_a_job_only_within_a_game_and_blind_ones_none():
    games = {"pretrain": ["Breakout"], "finetune": ["Breakout", "Boxing"]}
    planned = study(**ONE_RUN | {"methods": ["blind", "random_centred", "random_motion"], "games": games}, seeds=[0, 1])
    groups = run_groups(planned, Capacity(True, 40, 0))
    kinds = sorted((group[0].spec.control, len({job.spec.emulator.game for job in group})) for group in groups)
    assert kinds == [("centred", 1), ("centred", 1), ("motion", 2)]


def test_controls_that_need_demonstrations_run_offline_alone():
    methods = {"methods": ["blind", "random_centred", "random_motion"]}
    planned = study(**ONE_RUN | methods | {"scenarios": ["offline_bc", "online_rl"]})
    assert [run.method.name for run in planned.runs if run.scenario == "online_rl"] == ["random_motion"]
    with pytest.raises(UserError, match="blind is made from demonstrations"):
        study(**ONE_RUN | methods | {"scenarios": ["online_rl"]})


@pytest.mark.parametrize("origin", ["teacher", "expert", "open"])
@pytest.mark.slow
def test_held_out_accuracy_is_the_policys_agreement_with_other_episodes(tmp_path, origin):
    flow, run = finished(tmp_path, "random", data={"origin": origin}, compute={"keep_policies": True})
    cloned, held_out = (open_slice(run.job.inputs[role][0].path) for role in ("slices", "held_out"))
    assert not np.array_equal(held_out.actions, cloned.actions)
    expected = np.mean(load_policy(run.job.path)(stacks_of(held_out)) == held_out.actions)
    assert collect(flow.study, [run]).scores["held_out_accuracy"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "run"),
    [
        ({"data": {"origin": "open"}, "offline_bc": {"runs": [1, 3]}}, 2),
        ({"data": {"origin": "open"}, "offline_bc": {"runs": [1, 2, 3, 4, 5]}}, None),  # the sixth needs a new player
        ({"data": {"origin": "download"}}, None),
        ({"data": {"origin": "download"}, "offline_bc": {"held_out_run": 4}}, 4),
    ],
)
def test_held_out_demonstrations_cost_no_download_and_no_new_agent_unless_asked_for(changes, run):
    (planned,) = study(**ONE_RUN | changes).runs
    assert [f"-run{run}-" in job.name for job in planned.job.inputs.get("held_out", ())] == [True] * bool(run)


def test_a_run_that_is_cloned_cannot_be_held_out():
    with pytest.raises(UserError, match=r"which offline_bc\.runs clones"):
        study(**ONE_RUN, offline_bc={"held_out_run": 1})
