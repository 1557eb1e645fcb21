"""A method's own settings for a scenario."""

import pytest

from atari_pb import UserError
from atari_pb.config.scale_version import changes_to_scale, own_settings
from atari_pb.cost.counts import training_cost
from atari_pb.cost.groups import Capacity, run_groups
from atari_pb.leaderboard.protocol import Protocol
from atari_pb.scenarios.run_file import read_run
from tests.support.jobs import make_here, workflow
from tests.support.studies import ONE_RUN, study

OPEN = {"scale": "open", "games": {"finetune": ["Pong"]}, "seeds": [0, 1]}


def with_mine(own, shared=OPEN, **changes):
    mine = {"methods": ["random", "mine"], "method_settings": {"mine": {"like": "random", **own}}}
    return study(**shared | mine | changes)


def files(planned, method):
    return [run.job.path for run in planned.runs if run.method.name == method]


@pytest.mark.parametrize(
    "own", [{"offline_bc": {"lr": 0.5, "rows": 70, "augmentation": {"shift": 1}}}, {"online_rl": {"lr": 0.5}}]
)
def test_its_runs_are_those_of_a_study_with_these_settings_and_the_others_stay(own):
    shared = OPEN | {"scenarios": list(own)}
    planned, plain = with_mine(own, shared), study(**shared, methods=["random"])
    assert files(planned, "mine") == files(study(**shared | own, methods=["random"]), "random")
    assert files(planned, "mine") != files(planned, "random") == files(plain, "random")


def test_a_sweep_shares_the_protocol_the_normalisers_and_the_held_out_data_but_no_job():
    shared = OPEN | {"offline_bc": {"runs": [1, 2], "rows": 100}}
    sweep = {"sweep": {"offline_bc": {"rows": [50, 400], "runs": [[1]]}}}
    planned, plain = with_mine(sweep, shared), study(**shared, methods=["random"])
    assert [each.name for each in planned.main.methods] == ["random", "mine_rows50_runs1", "mine_rows400_runs1"]
    assert Protocol.of(planned).differences(Protocol.of(plain)) == []
    assert [job.path for job in planned.jobs_for(planned.runs) if job.rule != "offline_bc"] == [
        job.path for job in plain.jobs_for(plain.runs) if job.rule != "offline_bc"
    ]
    assert len({run.job.inputs["held_out"] for run in planned.runs}) == 1
    groups = run_groups(planned, Capacity(True, 40, 0))
    assert [len({job.spec.data for job in group}) for group in groups] == [1, 1, 1]


def test_only_values_that_differ_in_a_scenario_that_runs_are_its_own():
    usual = study(**OPEN).settings.offline_bc
    planned = with_mine({"offline_bc": {"lr": 0.5, "rows": usual.rows}, "online_rl": {"lr": 0.5}})
    assert own_settings(planned.settings, planned.main.methods[1]) == {"offline_bc.lr": 0.5}
    assert "method_settings.mine.offline_bc.lr" in changes_to_scale(planned.settings)


@pytest.mark.parametrize(
    ("own", "changes", "message"),
    [
        ({"lrr": 1}, {}, r"mine\.offline_bc: .*Did you mean 'lr'"),
        ({"transitions": 10**6}, {}, "mine would clone 1,000,000 transitions"),
        ({"rows": 7}, {"data": {"origin": "expert"}}, "one recording"),
        ({"runs": [1, 5]}, {"play": {"segments": {"steps": 9}}, "offline_bc": {"runs": [1]}}, "runs of mine"),
    ],
)
def test_settings_that_it_could_not_honestly_have_are_refused(own, changes, message):
    with pytest.raises(UserError, match=message):
        with_mine({"offline_bc": own}, ONE_RUN | {"data": {"origin": "open"}}, **changes)


def test_updates_stay_fixed_while_the_demonstrations_vary(tmp_path):
    mine = {"like": "random", "offline_bc": {"updates": 7}, "sweep": {"offline_bc.transitions": [5, 20]}}
    flow = workflow(tmp_path, methods=["mine"], method_settings={"mine": mine})
    assert [training_cost(run.job).updates for run in flow.study.runs] == [7, 7]
    assert [read_run(make_here(flow, run.job))["curve"][-1][0] for run in flow.study.runs] == [7, 7]
