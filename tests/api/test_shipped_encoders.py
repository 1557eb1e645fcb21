"""The encoders that come with the package, as `open:METHOD` and as baselines."""

import pytest
import torch

import atari_pb
from atari_pb import UserError
from atari_pb.catalogue import ENCODERS
from atari_pb.config.scale_version import fixed_protocol
from atari_pb.files import read_tensor_header
from atari_pb.models.backbones import seeded_backbone
from atari_pb.report.collect import collect
from atari_pb.scenarios.run_file import read_run
from atari_pb.study.jobs import unfinished
from atari_pb.suites import DEFAULT_OBSERVATIONS
from tests.support.jobs import make_here, workflow
from tests.support.studies import study

(BC,) = ENCODERS.glob("bc-*")
MINE = {"methods": ["mine"], "method_settings": {"mine": {"encoder": "open:random"}}}


def test_a_shipped_encoder_loads_by_name_and_a_wrong_name_is_explained():
    stacks = torch.rand(2, 4, 84, 84)
    untrained = seeded_backbone("plain_cnn", DEFAULT_OBSERVATIONS, 0)(stacks)
    assert torch.allclose(atari_pb.load_encoder("open:random")(stacks), untrained, atol=1e-4)
    assert torch.equal(atari_pb.load_encoder("open:BC")(stacks), atari_pb.load_encoder(BC)(stacks))
    with pytest.raises(UserError, match="Did you mean 'open:random'"):
        atari_pb.load_encoder("open:randon")


@pytest.mark.slow
@pytest.mark.usefixtures("quick_starts")
@pytest.mark.parametrize(
    "entry",
    [
        {"encoder": "open:bc"},
        {"encoder": "open:bc", "frozen": False},
        {"like": "random", "model": {"backbone": "open:bc"}},
    ],
)
def test_a_shipped_encoder_is_taken_wherever_a_file_is(tmp_path, entry):
    flow = workflow(tmp_path, methods=["mine"], baselines=[], method_settings={"mine": entry})
    (run,) = flow.study.runs
    assert read_run(make_here(flow, run.job))["episodes"]
    ours, theirs = (atari_pb.load_encoder(path).state_dict() for path in (run.encoder.path, BC))
    assert all(torch.equal(ours[key], theirs[key]) for key in theirs)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_starts")
def test_a_baseline_is_fine_tuned_again_without_pre_training_or_its_data(tmp_path):
    games = {"pretrain": fixed_protocol("open")["games.pretrain"]}
    flow = workflow(tmp_path, scale="open", **MINE, games=games, baselines=["bc"], offline_bc={"lr": 0.1})
    (encoder,) = {run.encoder for run in flow.study.runs if run.method.name == "bc"}
    assert unfinished([encoder]) == [encoder]
    assert read_tensor_header(make_here(flow, encoder))["sha256"] == read_tensor_header(BC)["sha256"]
    losses = collect(flow.study, [run for run in flow.study.runs if run.encoder is encoder]).scores["pretraining_loss"]
    assert set(losses) == {read_tensor_header(BC)["history"][-1]["held_out_loss"]}


@pytest.mark.parametrize("changes", [{}, {"baselines": ["bc"], "method_settings": {"bc": {"lr": 0.1}}}])
def test_a_listed_method_or_another_recipe_is_pre_trained(tmp_path, changes):
    planned = study("open", methods=["bc"], paths={"results": str(tmp_path)}, **changes)
    assert len(planned.runs[0].encoder.inputs["slices"]) == 90
