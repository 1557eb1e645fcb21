"""A user's backbone, from the config to a policy."""

import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn

from atari_pb import UserError, load_encoder, load_policy
from atari_pb.cost.work import counted_work
from atari_pb.errors import Interrupted
from atari_pb.files import read_tensor_header
from atari_pb.models.backbones import local_and_final
from atari_pb.report.figures.heat_maps import feature_maps
from atari_pb.scripts.job import Invocation
from atari_pb.specs.sizes import backbone_of
from atari_pb.study.imports import identity
from atari_pb.training.resume import Resume
from tests.support.jobs import make_here, workflow
from tests.support.studies import ROOT, study

pytestmark = pytest.mark.usefixtures("quick_starts")

NETWORKS = """
import os, torch
from torch import nn

class Spy(nn.Module):
    def forward(self, features):
        if features.any():  # not the zeros that only ask for a shape
            with open(os.getcwd() + "/modes", "a") as file:
                print(self.training, torch.is_grad_enabled() and features.requires_grad, file=file)
        return features

def noisy(shape, width: int = 4, dropout=0.5):
    first = nn.Conv2d(shape[0], width, 7, 7, bias=False)
    return nn.Sequential(first, Spy(), nn.BatchNorm2d(width), nn.Dropout(dropout), nn.Conv2d(width, width, 2, 2))

def patches(size, *, name="x"):
    return nn.Conv2d(4, 2, size, size)

def loading():
    network = nn.Conv2d(4, 2, 14, 14)
    network.load_state_dict(torch.load("w.pt"))
    return network

def pooled():
    return nn.Sequential(nn.Conv2d(4, 2, 84), nn.Flatten())
"""
NOISY, VIT = {"backbone": "nets.py:noisy"}, {"backbone": "small_vit.py:build", "arguments": {"width": 8, "depth": 1}}
SHORT = {
    "baselines": [],
    "emulator": {"max_steps": 30},
    "pretrain": {"checkpoints": [10], "rows": 30, "batch_size": 8, "held_out": {"rows": 12}},
    "offline_bc": {"rows": 30, "epochs": 1, "batch_size": 8},
    "online_rl": {"steps": 24, "learning_starts": 16, "n_step": 1, "batch_size": 4},
    "online_ppo": {"steps": 32, "rollout": 4},
    "report": {"probe_rows": 20},
}
IMAGES = torch.rand(2, 4, 84, 84, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return str(tmp_path_factory.mktemp("data"))


@pytest.fixture
def plan(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text(NETWORKS)
    shutil.copy(ROOT / "examples" / "small_vit.py", tmp_path)

    def plan(results="results", **overrides):
        return workflow(results, **SHORT | {"paths": {"results": results, "data": data}} | overrides)

    return plan


def own(**entry):
    return {"methods": ["own"], "method_settings": {"own": entry}}


def encoder_of(planner):
    return planner.study.runs[0].encoder


def modes_in(planner, job):
    """The pairs (in train mode, with gradients) that the backbone meets in the job."""
    for parent in job.parents():
        make_here(planner, parent)
    Path("modes").unlink(missing_ok=True)
    with patch("atari_pb.models.behaviour.network_behaviour"), patch.object(Invocation, "check_behaviour"):
        make_here(planner, job)  # without the check of its copy, which has a pass of training
    return {tuple(word == "True" for word in line.split()) for line in Path("modes").read_text().splitlines()}


@pytest.mark.slow
def test_the_example_is_pretrained_from_randoms_weights_and_gives_a_policy(plan):
    planner = plan(methods=["random", "atc"], model=VIT, compute={"micro_batch": 8})
    untrained, trained = planner.study.runs
    assert trained.encoder.inputs["start"] == (untrained.encoder,)
    assert untrained.encoder.name.startswith("small_vit-imported-")
    stacks = (255 * IMAGES).byte().numpy()
    for run in (untrained, trained):
        assert load_policy(make_here(planner, run.job), "small_vit.py")(stacks).shape == (2,)
    before, after = (load_encoder(run.encoder.path, "small_vit.py:build") for run in (untrained, trained))
    assert after(IMAGES).shape == (2, 8, 6, 6)
    assert torch.equal(after(IMAGES), after(IMAGES))
    # Four steps of Adam at this rate move no weight further.
    assert 0 < (after.network.positions - before.network.positions).abs().max() < 4 * 3.1e-4
    assert np.array_equal(*(feature_maps(trained.encoder.path, trained.encoder.extras.code, stacks) for _ in range(2)))
    with pytest.raises(UserError, match="code=FILE"):
        load_policy(trained.job.path)


@pytest.mark.parametrize(
    ("scenario", "frozen", "learning"),
    [
        ("offline_bc", True, set()),
        ("offline_bc", False, {(True, True)}),
        ("online_rl", True, set()),
        ("online_rl", False, {(True, True), (True, False)}),
        ("online_ppo", True, set()),
        ("online_ppo", False, {(False, True)}),  # in train mode, the ratios would not start at 1
    ],
)
@pytest.mark.slow
def test_each_scenario_has_the_right_modes(plan, scenario, frozen, learning):
    planner = plan(**own(like="random", model=NOISY, frozen=frozen), scenarios=[scenario])
    (run,) = planner.study.runs
    assert modes_in(planner, run.job) == {(False, False)} | learning
    backbone = load_policy(run.job.path, "nets.py").backbone
    assert not any(layer.training for layer in backbone.modules())
    assert bool(backbone.network[2].running_mean.any()) == ((True, True) in learning)


def test_pretraining_learns_in_train_mode_and_probes_look_in_eval_mode(plan, capsys):
    planner = plan(methods=["atc"], model=NOISY, compute={"micro_batch": 4})
    modes = modes_in(planner, encoder := encoder_of(planner))
    assert {mode for mode in modes if mode[1]} == {(True, True)}
    assert "compute.micro_batch does not apply" in capsys.readouterr().err
    # Neither the guard, the targets nor the held-out loss counts towards the statistics.
    steps = read_tensor_header(encoder.path)["history"][-1]["step"]
    assert load_encoder(encoder.path, "nets.py").network[2].num_batches_tracked == steps
    assert modes_in(planner, planner.study.probes[0][1]) == {(False, False)}


def test_it_is_pretrained_on_ones_own_data_and_its_seeds_share_views_in_eval_mode(plan):
    Path("mine/Boxing").mkdir(parents=True)
    frames, zeros = np.random.default_rng(0).integers(256, size=(23, 84, 84), dtype=np.uint8), np.zeros(23, int)
    np.savez("mine/Boxing/0.npz", observations=frames, actions=zeros, rewards=zeros, terminals=zeros > 0)
    planner = plan(
        **own(like="atc", model=NOISY, dataset="mine"),
        datasets={"mine": {"layout": "npz", "location": "mine"}},
        games={"pretrain": ["Boxing", "Breakout"], "finetune": ["Breakout"]},
        offline_bc=SHORT["offline_bc"] | {"shared_views": True, "cached_views": 0},
        seeds=[0, 1],
    )
    first, second = planner.study.runs
    (trial,) = first.encoder.inputs["trial"]
    assert trial.spec.games == ("Boxing",)
    assert modes_in(planner, first.job) == {(False, False)}
    assert [piece["rows"] for piece in read_tensor_header(first.encoder.path)["slices"]] == [23]
    trained = load_encoder(first.encoder.path, "nets.py")(IMAGES)
    for run in (first, second):
        torch.testing.assert_close(load_policy(run.job.path, "nets.py").backbone(IMAGES), trained)


def test_online_atc_learns_in_train_mode_between_rollouts_in_eval_mode(plan):
    online = {"contrast_from": 16, "policy_from": 16, "batch_size": 2, "sequence": 1, "future": 1, "updates": 4}
    atc = {"games": ["Breakout"], "arms": ["decoupled"], "objectives": [], "multi_game": None, "online": online}
    planner = plan(atc_study=atc | {"overrides": {"model": NOISY}})
    (run,) = planner.reports_of("atc").study.runs
    assert modes_in(planner, run.job) == {(False, False), (True, True)}
    assert load_encoder(run.job.path.with_suffix(".safetensors"), "nets.py").network[2].running_mean.any()


@pytest.mark.parametrize(
    "settings",
    [
        {"methods": ["atc"], "model": NOISY},
        own(objective=str(ROOT / "examples" / "vicreg.py"), model=VIT) | {"compute": {"micro_batch": 3}},
        own(like="random", model=NOISY, frozen=False),
    ],
)
@pytest.mark.slow
def test_dropout_and_batch_norm_resume_to_the_same_bits(plan, monkeypatch, settings):
    def job_of(planner):
        run = planner.study.runs[0]
        return run.encoder if run.method.objective else run.job

    calm, rough = plan("calm", **settings), plan("rough", **settings)
    make_here(calm, job_of(calm))
    save = Resume.save
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resume, "timer_due", lambda self: True)
        patch.setattr(Resume, "save", lambda self, state: (save(self, state), self.stop(0)))
        make_here(rough, job_of(rough))
    torch.manual_seed(1)
    assert make_here(rough, job_of(rough)).read_bytes() == job_of(calm).path.read_bytes()


@pytest.mark.slow
def test_the_expert_takes_a_backbone_of_its_own(plan):
    rainbow = {"steps": 30, "learning_starts": 20, "replay_size": 60}
    expert = {"model": NOISY | {"arguments": {"width": 3}}, "rows": 25, "rainbow": rainbow}
    planner = plan(methods=["random"], games={"finetune": ["Surround"]}, expert=expert)
    (reference,) = planner.study.normalisers[planner.study.tasks[0]].references
    assert modes_in(planner, reference) == {(False, False)}
    assert load_policy(reference.inputs["agent"][0].path, "nets.py").backbone(IMAGES).shape == (2, 3, 6, 6)


@pytest.mark.parametrize("model", [{"backbone": "tiny_cnn"}, VIT])
@pytest.mark.slow
def test_pretraining_goes_on_from_an_encoder_file_which_can_be_scored_too(plan, model):
    first = plan(methods=["bc"], model=model)
    path, code = str(make_here(first, encoder_of(first))), "small_vit.py"
    if model is VIT:
        with pytest.raises(UserError, match=r"built by build\(\).*model.arguments to \{code: FILE.py\}"):
            plan(model={"backbone": path})
    again = plan(**own(like="atc", lr=1e-9), model={"backbone": path, "arguments": {"code": code}})
    scored = plan(**own(encoder=path), model=model)
    for planner in (again, scored):
        make_here(planner, planner.study.runs[0].job)
        features = load_encoder(encoder_of(planner).path, code)(IMAGES)
        torch.testing.assert_close(features, load_encoder(path, code)(IMAGES), rtol=0, atol=1e-3)
    (start,) = plan(methods=["random"], model=again.settings.model.model_dump(), pretrain={"seeds": [0, 1]}).study.runs
    assert start.method.label == "Initial weights"


@pytest.mark.slow
def test_names_follow_code_arguments_and_loaded_files_and_not_paths(plan):
    def name(backbone, **arguments):
        return plan(methods=["atc"], model={"backbone": backbone, "arguments": arguments}).study.runs[0].job.name

    first = name("nets.py:noisy", width=4)
    Path("moved.py").write_text("# a comment\n" + NETWORKS)
    assert name("moved.py:noisy", width="4") == first != name("nets.py:noisy", width=5)
    Path("moved.py").write_text(NETWORKS.replace("7, 7", "6, 6"))
    assert name("moved.py:noisy", width=4) != first

    torch.save(nn.Conv2d(4, 2, 14, 14).state_dict(), "w.pt")
    planner = plan(methods=["atc"], model={"backbone": "nets.py:loading"})
    make_here(planner, encoder_of(planner).inputs["start"][0])
    assert name("nets.py:loading") == planner.study.runs[0].job.name
    torch.save(nn.Conv2d(4, 2, 14, 14).state_dict(), "w.pt")
    assert name("nets.py:loading") != planner.study.runs[0].job.name
    encoder_of(planner).inputs["start"][0].path.unlink()
    with pytest.raises(UserError, match="or something that it loads, has changed"):
        make_here(planner, encoder_of(planner))


@pytest.mark.slow
def test_only_runs_that_once_trained_frozen_weights_have_new_names(plan, monkeypatch):
    Path("lora.py").write_text(
        f"{NETWORKS}\ndef build():\n    net = patches(14)\n    net.bias.requires_grad_(False)\n    return net"
    )
    monkeypatch.setenv("ATARI_PB_SEEN", "{}")  # so that the second plan measures nothing, as in a workflow's jobs
    model = {"backbone": "lora.py:build"}
    methods = {"tuned": {"like": "bc", "frozen": False, "model": model}, "kept": {"like": "bc", "model": model}}
    methods["whole"] = {"encoder": "nets.py:pooled", "frozen": False}
    for _ in range(2):
        planner = plan(methods=list(methods), method_settings=methods, scenarios=["offline_bc", "online_ppo"])
        (renamed,) = (run for run in planner.study.runs if run.job.spec.encoder != identity(run.encoder))
        assert (renamed.scenario, renamed.method.name) == ("offline_bc", "tuned")
    after = load_policy(make_here(planner, renamed.job), "lora.py").backbone.network
    before = load_encoder(renamed.encoder.inputs["start"][0].path, "lora.py").network
    assert torch.equal(after.bias, before.bias) and not torch.equal(after.weight, before.weight)


def test_each_pretraining_seed_starts_from_other_weights(plan):
    planner = plan(methods=["random"], model=NOISY, pretrain={"seeds": [0, 1]})
    one, other = (load_encoder(make_here(planner, run.encoder), "nets.py") for run in planner.study.runs)
    assert not torch.equal(one.network[0].weight, other.network[0].weight)


def test_the_baselines_run_beside_a_methods_own_backbone(plan):
    methods = plan(**own(like="bc", model=VIT), baselines=["random"]).study.main.methods
    assert [(each.name, each.is_own) for each in methods] == [("random", False), ("own", True)]


def test_arguments_stay_with_the_backbone_that_they_are_for(plan):
    methods = {"wide": {"like": "atc", "model": {"arguments": {"width": 16}}}}
    planner = plan(methods=["wide", "e2e_cnn"], method_settings=methods, model=VIT)
    assert [each.model.arguments for each in planner.study.main.methods] == [{"width": 16, "depth": 1}, {}]
    assert planner.study.runs[1].job.path == plan(methods=["e2e_cnn"]).study.runs[0].job.path


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"sweep": {"arguments": {"size": [7, 14]}}}, {"own_size7": {"size": 7}, "own_size14": {"size": 14}}),
        ({"sweep": {"arguments.size": ["7"]}, "arguments": {"name": "1"}}, {"own_size7": {"size": 7, "name": "1"}}),
        ({"sweep": {"size": [7], "name": ["a/b"]}}, {"own_size7_namea-b": {"size": 7, "name": "a/b"}}),
        ({"sweep": {"arguments": [{"size": 7, "name": "b"}]}}, {"own_size7_nameb": {"size": 7, "name": "b"}}),
    ],
)
@pytest.mark.slow
def test_an_encoders_arguments_are_swept_and_its_files_are_named_after_it(plan, entry, expected):
    runs = plan(**own(encoder="nets.py:patches", **entry)).study.runs
    assert {run.method.name: run.encoder.spec.arguments for run in runs} == expected
    for run in runs:
        assert run.job.name.startswith(f"{run.method.name}-seed0-")
        assert run.encoder.name.startswith(f"{run.method.name}-imported-")


def test_backbones_and_their_arguments_are_swept(plan):
    sweep = {"model": {"backbone": ["nets.py:noisy", "small_vit.py:build"], "arguments": {"width": [4, 8]}}}
    runs = plan(**own(like="atc", model={"arguments": {"dropout": 0}}, sweep=sweep), model=VIT).study.runs
    assert runs[3].method.label == "own (backbone small_vit.py:build, width 8)"
    assert [(start.spec.name, start.spec.arguments) for run in runs for start in run.encoder.inputs["start"]] == [
        *(("noisy", {"dropout": 0, "width": width}) for width in (4, 8)),
        *(("build", {"depth": 1, "dropout": 0, "width": width}) for width in (4, 8)),
    ]


def test_a_renamed_method_finds_its_files(plan):
    entry = {"encoder": "nets.py:patches", "arguments": {"size": 21}}
    first = plan(**own(**entry))
    path = make_here(first, first.study.runs[0].job)
    assert load_policy(path, "nets.py").backbone(IMAGES).shape == (2, 2, 4, 4)
    (run,) = plan(methods=["random"], method_settings={"random": entry}).study.runs
    assert (run.job.path, run.encoder.path) == (path, encoder_of(first).path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {"backbone": "vit"}}, "Unknown backbone 'vit'.*FILE.py:FUNCTION"),
        ({"model": {"backbone": "nets.py"}}, "Name the function that builds the backbone"),
        ({"model": {"backbone": "absent.py:build"}}, "no Python file at absent.py"),
        ({"model": {"backbone": "absent.safetensors"}}, "no encoder at absent.safetensors"),
        ({"model": {"backbone": "nets.py:noisey"}}, "does not define noisey.*Did you mean 'noisy'"),
        ({"model": NOISY | {"arguments": {"widht": 3}}}, "In model.arguments.*Did you mean 'width'"),
        ({"model": NOISY | {"arguments": {"width": "wide"}}}, "model.arguments.width is 'wide'"),
        ({"model": NOISY | {"arguments": [3]}}, r"model.arguments is \[3\]"),
        ({"model": {"arguments": {"width": 3}}}, "small_cnn is built in, and takes no arguments"),
        ({"model": {"backbone": "timm:resnet18", "arguments": {"in_chans": 3}}}, "cannot set in_chans"),
        (own(like="atc", arguments={"width": 3}), "under `model` beside `backbone`"),
        (own(encoder="nets.py:pooled", arguments={"layer": 3}), "nets.py:pooled takes none"),
        (own(encoder="small_vit.py:SmallViT", arguments=3), "method_settings.own.arguments is 3"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named_while_planning(plan, settings, message):
    with pytest.raises(UserError, match=message):
        plan(**settings)


@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        ("mae", {"backbone": "nets.py:patches", "arguments": {"size": 16}}, "5 x 5 feature map does not cut"),
        ("siammae", {"backbone": "nets.py:pooled"}, "pooled to 1 x 1"),
        ("st_dim", VIT, "needs local features"),
    ],
)
@pytest.mark.slow
def test_an_objective_that_cannot_use_a_backbone_says_why_before_any_costly_job(plan, method, model, message):
    data = {"origin": {"Breakout": "download"}}
    planner = plan(
        methods=["bc", "random", "own"], method_settings={"own": {"like": method, "model": model}}, data=data
    )
    (trial,) = planner.study.runs[2].encoder.inputs["trial"]
    costly = [planner.study.runs[0].encoder, planner.study.runs[1].job]
    costly += [job for job in planner.study.jobs.values() if job.rule == "download"]
    assert all(str(trial.path) in planner.checks(job) for job in costly)
    with pytest.raises(UserError, match=message):
        make_here(planner, trial)


def test_local_features_are_what_enters_the_last_layer_that_shrinks_them():
    stem = nn.Sequential(nn.Conv2d(4, 3, 7, 7), nn.ReLU())
    network = nn.Sequential(stem, nn.Sequential(nn.Conv2d(3, 5, 2, 2), nn.Conv2d(5, 5, 1)))
    torch.testing.assert_close(local_and_final(network, IMAGES), (stem(IMAGES), network(IMAGES)))


def test_requests_and_estimates_follow_the_backbone_once_it_is_imported(plan):
    settings = {"methods": ["atc"], "model": {"backbone": "nets.py:patches", "arguments": {"size": 14}}}
    planner = plan(**settings)
    guess, resnet = encoder_of(planner), encoder_of(plan(methods=["atc"], model={"backbone": "resnet50"}))
    assert len({str(work) for work in counted_work([[guess], [resnet]]).values()}) == 1
    make_here(planner, guess.inputs["start"][0])
    (run,) = plan(**settings).study.runs
    assert run.encoder.path == guess.path
    for job in (run.encoder, run.job):
        assert backbone_of(job.spec.model)[1:] == (2 * (784 + 1), (2, 6, 6), 2 * 784 * 2 * 36)
    (work,) = counted_work([[run.encoder]])[run.encoder]
    assert work.flop == 30 * (1 + 3) * 2 * 784 * 2 * 36  # of each row, one stack without gradients and one with


@pytest.mark.parametrize(
    ("reference", "arguments", "as_encoder", "as_backbone"),
    [
        ("resnet18", {}, True, False),
        ("resnet18.a1_in1k", {}, True, True),
        ("hf-hub:owner/model", {}, True, True),
        ("resnet18", {"pretrained": "true"}, True, True),
        ("resnet18.a1_in1k", {"pretrained": False}, False, False),
    ],
)
def test_a_timm_backbone_starts_untrained_unless_weights_are_named(reference, arguments, as_encoder, as_backbone):
    methods = {
        "scored": {"encoder": f"timm:{reference}", "arguments": arguments},
        "start": {"like": "random", "model": {"backbone": f"timm:{reference}", "arguments": arguments}},
    }
    main = study(
        methods=list(methods), method_settings=methods, baselines=[], ablations=[], mode_change={"games": []}
    ).main
    loads = [main.encoder(method, 0).spec.arguments.get("pretrained", True) for method in main.methods]
    assert loads == [as_encoder, as_backbone]
