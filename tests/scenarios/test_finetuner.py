"""A user's fine-tuning method, from its batches to its kept policy."""

import signal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from atari_pb import UserError
from atari_pb.errors import Interrupted
from atari_pb.models.backbones import seeded_backbone
from atari_pb.objectives import FineTuner, WholeBatchObjective, Window, classify
from atari_pb.scenarios.evaluator import Evaluator
from atari_pb.scenarios.offline_bc.demonstrations import SpreadSampler
from atari_pb.scenarios.policy_file import read_policy, save_policy
from atari_pb.specs.jobs import FineTunerSpec
from atari_pb.specs.site import Compute
from atari_pb.specs.validation import merged
from atari_pb.suites.recording import record_teacher
from atari_pb.training.guards import try_backbone
from atari_pb.training.resume import Resume
from atari_pb.training.workspace import Workspace
from atari_pb.user_code.loading import IN_MEMORY
from examples.iql import IQL
from examples.lora import LoRA
from tests.support.runs import fine_tune_all
from tests.support.studies import ONE_RUN, cpu, numbered_slice, study
from tests.toys.suite import OBSERVATIONS

pytestmark = pytest.mark.usefixtures("toy_suite")
TOY = {
    "methods": ["random"],
    "games": {"finetune": ["Choose"], "pretrain": ["Choose"]},
    "model": {"backbone": "tiny_cnn", "neck": "flat"},
    "augmentation": {"shift": 1},
    "offline_bc": {"rows": 60, "epochs": 2, "batch_size": 16, "lr": 0.003},
    "play": {"episodes": 2},
}


class Cloning(FineTuner):
    def __init__(self, parts):
        super().__init__(parts)
        self.head = nn.Sequential(parts.neck(), parts.head(parts.actions))

    def logits(self, features):
        return self.head(features)


class WholeCloning(Cloning, WholeBatchObjective):
    def embed(self, batch):
        return {"logits": self.logits(batch.features()), "actions": batch.actions[:, 0]}

    def batch_loss(self, embeddings, targets):
        return classify(embeddings["logits"], embeddings["actions"])


def planned(kind, frozen=None, options=None, **offline_bc):
    job = study(**merged(ONE_RUN | TOY, {"offline_bc": offline_bc})).runs[0].job
    finetuner = kind and FineTunerSpec(objective=kind.__name__, code="", options=options or {})
    frozen = kind.frozen if frozen is None else frozen
    return job.spec.model_copy(update={"finetuner": finetuner, "frozen": frozen}), job.inputs["slices"][0].spec


def backbone():
    return seeded_backbone("tiny_cnn", OBSERVATIONS, 0)


def run(kind, spec, data, seeds=(0,), network=None, state_file=None, **compute):
    workspaces = [Workspace(Compute(device="cpu", **compute), finetuner=kind, state_file=state_file) for _ in seeds]
    specs = [spec.model_copy(update={"seed": seed}) for seed in seeds]
    return fine_tune_all(specs, network or backbone(), [record_teacher(data).opened()], workspaces)


@pytest.mark.parametrize(
    ("kind", "frozen", "settings"),
    [
        (Cloning, True, {"cached_views": 2, "transitions": 40}),
        (Cloning, True, {"shared_views": True, "view_epochs": 1.5, "updates": 9}),
        (Cloning, True, {"cached_views": 0}),
        (Cloning, False, {"cached_views": 0}),
        (WholeCloning, False, {"cached_views": 0}),
    ],
)
def test_cloning_as_a_finetuner_learns_the_weights_of_the_built_in_one(kind, frozen, settings):
    seeds, settings = (0, 1) if frozen else (0,), settings | {"eps": 1e-3}  # so that Adam magnifies no rounding
    ours = run(kind, *planned(kind, frozen, **settings), seeds, micro_batch=6)
    for one, other in zip(ours, run(None, *planned(None, frozen, **settings), seeds), strict=True):
        for part in ("head", "backbone"):
            weights = [list(getattr(each.policy, part).parameters()) for each in (one, other)]
            torch.testing.assert_close(*weights, atol=2e-4, rtol=0)
        assert (one.curve, one.episodes) == (other.curve, other.episodes)


@given(
    ends=st.lists(st.sampled_from(["", "", "", "ended", "cut"]), min_size=8, max_size=20),
    ahead=st.integers(1, 6),
    most=st.none() | st.integers(1, 5),
    starts_episode=st.booleans(),
)
def test_each_stack_of_each_window_is_among_the_distinct_ones(ends, ahead, most, starts_episode):
    piece = numbered_slice([0.0] * len(ends), ends, starts_episode=starts_episode).opened()
    sampler = SpreadSampler([piece], most, Window(stacks=(0, ahead), actions=1, n_step=ahead))
    if len(sampler):
        stacks, places = sampler.distinct_stacks()
        windows, found = (each.gather(np.arange(len(each))) for each in (sampler, stacks))
        goes_on = windows.discount > 0
        assert np.array_equal(found.frames[places[:, 0]], windows.frames[:, :4])
        assert np.array_equal(found.frames[places[goes_on, 1]], windows.frames[goes_on, ahead:])
        assert len(np.unique(found.frames[:, -1, 0, 0])) == len(stacks) == len(np.unique(places))


def test_a_frozen_backbone_sees_each_stack_once_and_the_features_are_those_of_the_views():
    seen, network, reference = [], backbone(), backbone()

    class Looking(IQL):
        def loss(self, batch, targets):
            for step in (0, 1):
                torch.testing.assert_close(batch.features(step), reference(batch.view(step)), atol=1e-2, rtol=1e-2)
            assert torch.equal(batch.stack(0)[:, 3:], batch.stack(1)[:, :3]) or not batch.discount.all()
            seen.append("update")
            return super().loss(batch, targets)

    network.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    run(Looking, *planned(Looking, shared_views=True, augmentation={"shift": 0, "intensity": 0}), (0, 1), network)
    first, last = seen.index("update"), len(seen) - seen[::-1].index("update")
    assert (seen[first - 1], seen[first:last]) == (60, ["update"] * 16)


def test_parameter_groups_and_moving_averages_are_the_finetuners():
    class Slow(Cloning):
        keep_rates = (0, 0)

        def __init__(self, parts):
            super().__init__(parts)
            self.average, self.first = self.moving_average_of(self.head), self.head[0].layer.weight.detach().clone()

        def parameter_groups(self):
            return [{"params": self.head[0].parameters(), "lr_scale": 0}, {"params": self.head[1].parameters()}]

    trained = run(Slow, *planned(Slow))[0].policy.head.finetuner
    assert torch.equal(trained.head[0].layer.weight, trained.first)
    torch.testing.assert_close(trained.average.state_dict(), trained.head.state_dict())


def test_iql_learns_from_rewards_what_random_demonstrations_do_not_show():
    scores = {}
    for kind, options in ((IQL, {"beta": 3, "discount": 0}), (Cloning, {})):
        spec, data = planned(kind, options=options, rows=200, epochs=20, batch_size=32, lr=0.001)
        scores[kind] = run(kind, spec, data.model_copy(update={"epsilon": 1}))[0].score
    assert scores[IQL] >= 18 > 14 > scores[Cloning]  # of 20, where a random player gets 6.7


@pytest.mark.parametrize("kind", [IQL, LoRA])
def test_a_finetuner_resumes_to_the_same_bits_and_its_policy_is_kept(tmp_path, monkeypatch, kind):
    spec, data = planned(kind, cached_views=int(kind.frozen))
    (calm,), save_if_due = run(kind, spec, data), Resume.save_if_due

    def pressing_ctrl_c(resume, step, save):
        if step == 5:
            signal.raise_signal(signal.SIGINT)
        save_if_due(resume, step, save)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resume, "save_if_due", pressing_ctrl_c)
        run(kind, spec, data, state_file=tmp_path / "state" / "state")
    (resumed,) = run(kind, spec, data, state_file=tmp_path / "state" / "state")
    save_policy(tmp_path / "policy", spec, resumed.policy)
    kept = read_policy(tmp_path / "policy", spec, backbone(), cpu(), kind)
    for part in ("head", "backbone"):
        torch.testing.assert_close(*(getattr(each, part).state_dict() for each in (kept, calm.policy)), rtol=0, atol=0)
    assert resumed.curve == calm.curve
    assert Evaluator(spec.emulator, spec.play, ("offline_bc", 0)).play(kept) == calm.episodes
    assert not any(name.startswith("finetuner.backbone") for name in kept.head.state_dict())

    edited = type("Edited", (kind,), {"logits": lambda self, features: -kind.logits(self, features)})
    with pytest.raises(UserError, match="Keep its code as it was"):
        read_policy(tmp_path / "policy", spec, backbone(), cpu(), edited)


def test_lora_trains_a_low_rank_update_and_none_of_the_backbones_own_weights():
    layer = run(LoRA, *planned(LoRA, options={"rank": 2}, cached_views=0))[0].policy.backbone[4]
    assert torch.equal(layer.parametrizations.weight.original, before := backbone()[4].weight)
    assert torch.linalg.matrix_rank((layer.weight - before).flatten(1), rtol=1e-3) == 2


def _hooked(self, parts):
    Cloning.__init__(self, parts)
    self.gain = nn.Parameter(torch.ones(()))
    self.backbone[1].register_forward_hook(lambda _, __, output: self.gain * output)


def _shortened(self, parts):
    Cloning.__init__(self, parts)
    del self.backbone[-1]


def _with_a_critic(self, parts):
    Cloning.__init__(self, parts)
    self.critic = parts.neck()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"logits": FineTuner.logits}, "must define logits"),
        ({"logits": lambda self, features: self.head[0](features)}, r"parts.actions\), here \(4, 3\), not \(4, 32\)"),
        ({"logits": lambda self, features: (self.head(features),)}, "not tuple"),
        ({"window": Window(stacks=(0, 1), n_step=1)}, "actions=1"),
        ({"__init__": _hooked}, "frozen = False"),
        ({"__init__": _shortened}, "changes or trains the backbone"),
        ({"loss": lambda self, batch, _: (self.logits(batch.features()).sum(), {})}, "one value per row"),
        ({"loss": lambda self, batch, _: (self.logits(batch.features()).sum(1), {"a": 0.5})}, "Leave out .item"),
        (
            {"__init__": _with_a_critic, "loss": lambda self, batch, _: (self.critic(batch.features()).sum(1), {})},
            "an untrained policy would be scored",
        ),
        ({"frozen": False, "logits": lambda self, features: self.head(features.detach())}, "though it is not frozen"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(tmp_path, monkeypatch, members, message):
    (file := tmp_path / "mine.py").touch()
    monkeypatch.setitem(IN_MEMORY, file, kind := type("Mine", (Cloning,), members))
    with pytest.raises(UserError, match=message):
        try_backbone(planned(kind)[0].finetuner_spec(), ["Choose"], file, backbone(), Compute(), 1)


def test_a_stack_that_the_window_lacks_and_a_loss_of_nan_are_refused():
    kind = type("Mine", (Cloning,), {"targets": lambda self, batch: {"later": batch.features(1)}})
    with pytest.raises(UserError, match="no stack at step 1"):
        run(kind, *planned(kind))
    kind = type("Mine", (Cloning,), {"logits": lambda self, features: self.head(features) * torch.nan})
    with pytest.raises(UserError, match="The loss became nan"):
        run(kind, *planned(kind))
