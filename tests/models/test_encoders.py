import os

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from atari_pb import UserError, load_encoder
from atari_pb.models.adapters import OwnNetwork, as_feature_map
from atari_pb.models.backbones import build_backbone, feature_shape
from atari_pb.models.encoder_file import save_encoder
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.suites.atari.games import OBSERVATIONS

IMAGES = torch.rand(2, 4, 84, 84, generator=torch.Generator().manual_seed(0))


def authors_resnet(depths, width, bottleneck):
    """Weights under the authors' names, from the table of their shapes."""
    shapes, inputs = {"stem.0": (64, 4, 7, 7)}, 64
    for stage, depth in enumerate(depths):
        w = width * 2**stage
        outputs = 4 * w if bottleneck else w
        for block in range(depth):
            convolutions = (
                [(w, inputs, 1, 1), (w, w, 3, 3), (outputs, w, 1, 1)]
                if bottleneck
                else [(w, inputs, 3, 3), (w, w, 3, 3)]
            )
            shapes |= {f"layer{stage + 1}.{block}.conv{n + 1}": shape for n, shape in enumerate(convolutions)}
            if block == 0 and (stage or inputs != outputs):
                shapes[f"layer{stage + 1}.0.shortcut.0"] = (outputs, inputs, 1, 1)
            inputs = outputs
    weights = {f"{name}.weight": torch.randn(shape) * 0.05 for name, shape in shapes.items()}
    return weights | {"conv1.weight": weights["stem.0.weight"]}


def plain_forward(weights, depths, bottleneck):
    def layer(x, name, stride=1):
        weight = weights[f"{name}.weight"]
        return F.group_norm(F.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2), 4)

    x = layer(IMAGES, "stem.0", 2).relu()
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            if bottleneck:
                y = layer(layer(layer(x, f"{name}.conv1").relu(), f"{name}.conv2", stride).relu(), f"{name}.conv3")
            else:
                y = layer(layer(x, f"{name}.conv1", stride).relu(), f"{name}.conv2")
            x = (y + (layer(x, f"{name}.shortcut.0", stride) if f"{name}.shortcut.0.weight" in weights else x)).relu()
    return x


@pytest.mark.parametrize(
    ("prefix", "depths", "width", "bottleneck", "keys"),
    [
        ("_orig_mod.module.", (3, 4, 6, 3), 64, True, 54),
        ("module.", (2, 2, 2, 2), 64, False, 21),
        ("_orig_mod.", (2, 2, 2, 2), 32, False, 22),
        ("", (2, 2, 2, 2), 32, False, 22),
    ],
)
@pytest.mark.slow
def test_the_authors_checkpoints_load(tmp_path, prefix, depths, width, bottleneck, keys):
    weights = authors_resnet(depths, width, bottleneck)
    assert len(weights) == keys
    content = {"backbone": {prefix + name: value for name, value in weights.items()}, "epoch": 100}
    torch.save(
        content | {"max_rtg": {np.int64(3): np.float32(7), np.int64(4): np.float64(1)}}, tmp_path / "epoch100.pth"
    )
    with torch.no_grad():
        torch.testing.assert_close(
            load_encoder(tmp_path / "epoch100.pth")(IMAGES), plain_forward(weights, depths, bottleneck)
        )


def test_the_authors_nature_cnn_loads(tmp_path):
    cnn = build_backbone("nature_cnn", OBSERVATIONS)
    torch.save({"backbone": {f"layers.{name}": value for name, value in cnn.state_dict().items()}}, tmp_path / "a.pth")
    assert torch.equal(load_encoder(tmp_path / "a.pth")(IMAGES), cnn(IMAGES))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_wrong_checkpoint_is_an_error_and_runs_nothing(tmp_path):
    good, path = authors_resnet((2, 2, 2, 2), 32, False), tmp_path / "a.pth"
    cases = {
        "should be": {"backbone": good | {"layer2.0.conv1.weight": torch.zeros(1)}},
        "absent": {"backbone": {name: good[name] for name in good if name != "layer4.1.conv2.weight"}},
        "differ": {"backbone": good | {"conv1.weight": good["conv1.weight"] + 1}},
        "no `backbone`": {"neck": good},
        "plain tensors": {"backbone": good, "extra": MakesAFolder(tmp_path / "ran")},
    }
    for message, content in cases.items():
        torch.save(content, path)
        with pytest.raises(UserError, match=f"a.pth.*{message}"):
            load_encoder(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["pth", "safetensors"])
def test_a_damaged_encoder_file_is_named(tmp_path, suffix):
    path, weights = tmp_path / f"a.{suffix}", build_backbone("tiny_cnn", OBSERVATIONS).state_dict()
    torch.save({"backbone": weights}, path) if suffix == "pth" else save_encoder(
        path, weights, "tiny_cnn", OBSERVATIONS
    )
    good = path.read_bytes()
    for content in (b"", good[: len(good) // 2], b"some text", *([good[:-1] + b"\x01"] if suffix != "pth" else [])):
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"a.{suffix}"):
            load_encoder(path)
    with pytest.raises(UserError, match="no encoder file"):
        load_encoder(tmp_path / "absent")


def test_tokens_and_vectors_become_maps():
    tokens = torch.arange(10.0).view(1, 10, 1)
    assert as_feature_map(tokens)[0, 0].tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert as_feature_map(torch.zeros(2, 5)).shape == (2, 5, 1, 1)


def test_a_functions_network_is_checked_and_needs_its_code_to_load(tmp_path):
    file = tmp_path / "nets.py"
    file.write_text(
        "from torch import nn\ndef good(): return nn.Conv2d(4, 3, 9, 9)\n"
        "def rgb(): return nn.Conv2d(3, 3, 9)\ndef none(): pass\n"
    )
    for function, message in (("rgb", "cannot take"), ("none", "returned NoneType"), ("absent", "does not define")):
        with pytest.raises(UserError, match=message):
            OwnNetwork.from_function(file, function, OBSERVATIONS)
    network = OwnNetwork.from_function(file, "good", OBSERVATIONS)
    save_encoder(tmp_path / "a.safetensors", network.state_dict(), "function:good", OBSERVATIONS)
    assert torch.equal(load_encoder(tmp_path / "a.safetensors", code=file)(IMAGES), network(IMAGES))
    with pytest.raises(UserError, match="code=FILE"):
        load_encoder(tmp_path / "a.safetensors")


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("resnet18", {}, (512, 7, 7)),
        ("resnet10t", {"img_size": 84, "features_only": True, "out_indices": [2]}, (128, 11, 11)),
        ("vit_tiny_patch16_224", {"img_size": 96, "depth": 1}, (192, 6, 6)),
        ("vit_tiny_patch16_224", {"img_size": [64, 144], "depth": 1}, (192, 4, 9)),  # as many tokens as 6 x 6
    ],
)
@pytest.mark.slow
def test_timm_models_are_built_again_from_their_file(timm, tmp_path, name, arguments, shape):
    network = TimmNetwork(name, OBSERVATIONS, **arguments)
    stored = arguments | {"pretrained": True}  # which opening the file must not fetch again
    save_encoder(tmp_path / "a.safetensors", network.state_dict(), f"timm:{name}", OBSERVATIONS, arguments=stored)
    features = load_encoder(tmp_path / "a.safetensors")(IMAGES)
    assert features.shape[1:] == shape
    assert torch.equal(features, network(IMAGES))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("crossvit_tiny_240", (192, 14, 14)),
        ("coat_tiny", (152, 7, 7)),
        ("efficientvim_m1", (320, 4, 4)),
        ("pit_ti_224", (256, 7, 7)),
        ("pit_ti_distilled_224", (256, 7, 7)),
        ("deit_tiny_distilled_patch16_224", (192, 14, 14)),
        ("mambaout_femto", (288, 7, 7)),
    ],
)
@pytest.mark.slow
def test_each_kind_of_timm_output_becomes_a_spatial_map(timm, name, shape):
    with torch.device("meta"):
        assert feature_shape(TimmNetwork(name, OBSERVATIONS), OBSERVATIONS) == shape


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("csatv2", {}, "timm:csatv2 cannot take N x 4 x 84 x 84"),
        ("resnet19", {}, "could not load resnet19"),
        ("resnet18", {"layer": 3}, "could not load resnet18.*'layer'"),
    ],
)
def test_a_timm_model_that_cannot_serve_is_refused_by_name(timm, name, arguments, message):
    if "cannot" in message and not timm.is_model(name):
        pytest.skip(f"this timm has no {name}")
    with torch.device("meta"), pytest.raises(UserError, match=message):
        TimmNetwork(name, OBSERVATIONS, **arguments)
