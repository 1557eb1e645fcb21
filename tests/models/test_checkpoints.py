"""The network that is scored is the one in the user's file, or the file is refused with its cause."""

import argparse
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

from atari_pb import UserError, load_encoder
from atari_pb.models.adapters import OwnNetwork
from atari_pb.models.backbones import build_backbone
from atari_pb.models.checkpoint import Checkpoint
from atari_pb.models.encoder_file import read_encoder, save_encoder
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.suites import DEFAULT_OBSERVATIONS as ATARI
from tests.support.jobs import workflow

VIT = {"depth": 1, "embed_dim": 12, "num_heads": 3, "img_size": 32}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(timm, name, **arguments):
    """Weights that all differ from their first values."""
    state = timm.create_model(name, **arguments).state_dict()
    return {
        key: value + torch.rand(value.shape) if value.is_floating_point() else value for key, value in state.items()
    }


def loaded(name, content, frames="apart", **arguments):
    torch.save(content, "mine.pth")
    return TimmNetwork(name, ATARI, frames=frames, checkpoint_path="mine.pth", **arguments)


@given(data=st.data(), frames=st.sampled_from(["apart", "channels"]), prefix=st.sampled_from(["", "module.trunk."]))
@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_tensor_that_is_missing_or_left_over_is_named(timm, data, frames, prefix):
    state = trained(timm, "test_resnet", num_classes=0)
    key = data.draw(st.sampled_from([key for key in state if "num_batches" not in key]))
    if data.draw(st.booleans()):
        del state[key]
    else:
        state[key := f"{key}_lora"] = torch.ones(2)
    with pytest.raises(UserError, match=re.escape(key)):
        loaded("test_resnet", {prefix + name: value for name, value in state.items()}, frames)


@pytest.mark.parametrize(
    ("name", "saved", "given", "message"),
    [
        ("test_resnet", {"layers": (1, 2, 1, 1)}, {}, r"has layer2\.1\.conv1\.weight"),
        ("test_resnet", {"layers": (1, 2, 1, 1)}, {"features_only": True}, r"has layer2\.1\.conv1\.weight"),
        ("test_resnet", {"norm_layer": "groupnorm1"}, {}, "no weights for .*running_mean"),
        ("test_vit", VIT | {"init_values": 1e-5}, VIT, r"has blocks\.0\.ls1\.gamma"),
        ("test_vit", VIT, VIT | {"init_values": 1e-5}, r"no weights for blocks\.0\.ls1\.gamma"),
        ("test_vit", VIT | {"patch_size": 8}, VIT, r"patch_embed\.proj\.weight is \(12, 3, 8, 8\)"),
    ],
)
def test_another_architecture_is_refused(timm, name, saved, given, message):
    with pytest.raises(UserError, match=message):
        loaded(name, {"model": trained(timm, name, **saved)}, **given)


@pytest.mark.parametrize("size", [32, 48])
def test_another_librarys_names_are_translated(timm, size):
    state = trained(timm, "deit3_small_patch16_224", **VIT)
    theirs = {re.sub(r"ls(\d)\.gamma", r"gamma_\1", key): value for key, value in state.items()}
    network = loaded("deit3_small_patch16_224", {"model": theirs}, **VIT | {"img_size": size}).network
    assert torch.equal(network.blocks[0].ls2.gamma, state["blocks.0.ls2.gamma"])


@pytest.mark.parametrize("frames", ["apart", "channels"])
def test_heads_and_decoders_are_left_over_with_a_note_and_the_normalisation_is_said(timm, frames):
    state = trained(timm, "test_vit", **VIT) | {"decoder_blocks.0.weight": torch.ones(2), "mask_token": torch.ones(2)}
    content = {"net": state, "projector": {"0.weight": torch.ones(2)}, "optimizer": {"state": [torch.ones(2)]}}
    unused, normalisation = loaded("test_vit", content, frames, **VIT).notes
    assert set(re.findall(r"net\.\w+|projector|optimizer", unused)) == {
        *("net.head", "net.decoder_blocks", "net.mask_token", "projector")
    }
    assert "the mean [0.5, 0.5, 0.5]" in normalisation
    own = {"pretrained_cfg_overlay": {"mean": [0.1] * 3, "std": [0.2] * 3}}
    network = loaded("test_vit", trained(timm, "test_vit", num_classes=0, **VIT), **VIT, **own)
    assert network.notes == [] and network._std.flatten().tolist() == pytest.approx([0.2] * 3)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext"])
def test_the_stages_that_features_only_leaves_out_are_no_fault(timm, name):
    state, stages = trained(timm, name, num_classes=0), {"features_only": True, "out_indices": [1]}
    network = loaded(name, state, **stages)
    assert torch.equal(next(network.parameters()), next(iter(state.values()))) and len(network.notes) == 1


def test_timms_own_weights_must_fit_the_arguments(timm, monkeypatch):
    state = trained(timm, "test_vit", **VIT)
    monkeypatch.setattr("timm.models._builder._resolve_pretrained_source", lambda _: ("state_dict", dict(state)))
    assert torch.equal(TimmNetwork("test_vit", ATARI, pretrained=True, **VIT).network.norm.bias, state["norm.bias"])
    with pytest.raises(UserError, match=r"no weights for blocks\.1\."):
        TimmNetwork("test_vit", ATARI, pretrained=True, **VIT | {"depth": 2})


@dataclass
class Config:
    folder: Path

    def __setstate__(self, state):
        Path("ran").touch()


class AttributeDict(dict):
    pass


@pytest.mark.parametrize("zipped", [True, False])
def test_settings_beside_the_weights_are_read_without_their_code(zipped):
    beside = {"args": argparse.Namespace(lr=np.float32(1)), "scores": np.arange(3)}
    if zipped:
        beside |= {"config": Config(Path("data")), "own": AttributeDict(a=defaultdict(list, b=[1]))}
    torch.save({"model": {"w": torch.ones(2)}, **beside}, "mine.pth", _use_new_zipfile_serialization=zipped)
    assert {key: value.tolist() for key, value in Checkpoint(Path("mine.pth")).tensors.items()} == {"model.w": [1, 1]}
    assert not Path("ran").exists()


def test_weights_of_an_unknown_network_are_refused_with_the_way_to_bring_them():
    cnn = build_backbone("nature_cnn", ATARI)
    state = {f"features_extractor.cnn.{key}": value for key, value in cnn.state_dict().items()}
    torch.save(state, "policy.pth")
    safetensors.torch.save_file(state, "model.safetensors")
    with zipfile.ZipFile("agent.zip", "w") as archive:
        archive.write("policy.pth")
    causes = {
        "policy.pth": "has features_extractor",
        "agent.zip": "archive of policy.pth",
        "model.safetensors": "is not",
    }
    for file, cause in causes.items():
        with pytest.raises(UserError, match=f"{cause}.*Load them into its module"):
            load_encoder(file)
    torch.save(nn.Conv2d(4, 2, 3), "module.pth")
    with pytest.raises(UserError, match=r"pickled object.*state_dict"):
        load_encoder("module.pth")
    with pytest.raises(UserError, match=r"float16 .* call \.float\(\)"):
        OwnNetwork(cnn.half(), ATARI, "mine")
    torch.save({"backbone": cnn.state_dict(), "neck": {"w": torch.ones(2)}}, "authors.pth")
    assert read_encoder(Path("authors.pth"))[1]["notes"] == ["these parts of authors.pth are not used: neck"]


@pytest.mark.parametrize("was_right", [True, False])
@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_an_earlier_import_keeps_its_name_only_if_it_holds_the_checkpoints_network(timm, was_right):
    def run():
        entry = {"encoder": "timm:test_resnet", "arguments": {"checkpoint_path": "mine.pth"}}
        return workflow("results", methods=["mine"], baselines=[], method_settings={"mine": entry}).study.runs[0]

    state = loaded("test_resnet", trained(timm, "test_resnet")).state_dict()
    state["network.bn1.running_var"] += not was_right
    (first := run()).encoder.path.parent.mkdir(parents=True)
    save_encoder(first.encoder.path, state, "timm:test_resnet", ATARI)
    assert (run().job.path == first.job.path) == was_right
    first.encoder.path.unlink()
    assert (run().job.path == first.job.path) == was_right


@pytest.mark.parametrize(
    ("name", "stored", "given", "found"),
    [
        ("resnet18", {}, {}, False),
        ("resnet18", {}, {"img_size": 224}, True),
        ("test_vit", {"img_size": [96, 96]}, {}, True),
    ],
)
@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_an_import_of_release_0_3_is_found_only_at_the_size_that_it_had(timm, name, stored, given, found):
    earlier = ForeignSpec(kind="timm", name=name, content="", arguments={"frames": "apart"})
    (path := Path(f"results/encoders/mine-imported-{earlier.suffix()}.safetensors")).parent.mkdir(parents=True)
    save_encoder(path, {}, f"timm:{name}", ATARI, arguments={"pretrained": True, "frames": "apart", **stored})
    methods = {"mine": {"encoder": f"timm:{name}", "arguments": given}}
    run = workflow("results", methods=["mine"], baselines=[], method_settings=methods).study.runs[0]
    assert (run.job.spec.encoder == f"foreign-{earlier.suffix()}") == found == run.encoder.path.exists()
