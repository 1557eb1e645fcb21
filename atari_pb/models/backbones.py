"""Backbones: from a batch of observations in [0, 1] to a feature map."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError
from atari_pb.models.torch_seed import seed_torch
from atari_pb.specs.task import Observations


class GroupNorm(nn.GroupNorm):
    """Group norm in its input's precision. CUDA's autocast would use fp32, and keep fp32 activations for backward."""

    def forward(self, features: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cuda"):
            return super().forward(features)
        with torch.autocast("cuda", enabled=False):
            return super().forward(features)


def _norm(channels: int) -> nn.Module:
    return GroupNorm(4, channels, affine=False)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)


class Layers(nn.Sequential):
    """A Sequential that compiles as a whole. It overrides `forward` because `compile()` skips `Sequential.forward`."""

    def forward(self, features: Tensor) -> Tensor:
        for layer in self:
            features = layer(features)
        return features


class Block(nn.Module):
    """A residual block: two 3x3 convolutions, or a bottleneck that widens four times."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        self.conv1 = _conv(inputs, width, 1) if bottleneck else _conv(inputs, width, 3, stride)
        self.conv2 = _conv(width, width, 3, stride if bottleneck else 1)
        self.conv3 = _conv(width, self.outputs, 1) if bottleneck else None
        self.inner_norm, self.outer_norm = _norm(width), _norm(self.outputs)
        self.shortcut: nn.Module = nn.Identity()
        if stride != 1 or inputs != self.outputs:
            self.shortcut = nn.Sequential(_conv(inputs, self.outputs, 1, stride), _norm(self.outputs))

    def forward(self, features: Tensor) -> Tensor:
        residual = self.conv2(self.inner_norm(self.conv1(features)).relu_())
        if self.conv3 is not None:
            residual = self.conv3(self.inner_norm(residual).relu_())
        return (self.outer_norm(residual) + self.shortcut(features)).relu_()


class ResNet(Layers):
    """The paper's ResNet: GroupNorm without parameters, and no max-pool. Weight names match the authors' code."""

    def __init__(self, inputs: int, depths: Sequence[int], width: int, bottleneck: bool) -> None:
        super().__init__()
        channels = 64
        self.add_module("stem", nn.Sequential(_conv(inputs, channels, 7, 2), _norm(channels), nn.ReLU(inplace=True)))
        for stage, depth in enumerate(depths):
            blocks = nn.Sequential()
            for number in range(depth):
                block = Block(channels, width << stage, 2 if stage and not number else 1, bottleneck)
                blocks.append(block)
                channels = block.outputs
            self.add_module(f"layer{stage + 1}", blocks)


def resnet50(observations: Observations) -> nn.Module:
    return ResNet(observations.shape[0], (3, 4, 6, 3), 64, bottleneck=True)


def resnet18(observations: Observations, width: int = 64) -> nn.Module:
    return ResNet(observations.shape[0], (2, 2, 2, 2), width, bottleneck=False)


def nature_cnn(observations: Observations, width: int = 32) -> nn.Module:
    return Layers(
        nn.Conv2d(observations.shape[0], width, 8, 4), nn.ReLU(inplace=True),
        nn.Conv2d(width, 2 * width, 4, 2), nn.ReLU(inplace=True),
        nn.Conv2d(2 * width, 2 * width, 3), nn.ReLU(inplace=True),
    )  # fmt: skip


def kaiming(network: nn.Module) -> nn.Module:
    """Apply the ATC study's weight initialisation."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
    return network


def atc_cnn(observations: Observations, width: int = 32) -> nn.Module:
    # With no GroupNorm, channels-last is faster on the CPU too.
    return kaiming(nature_cnn(observations, width)).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def control_cnn(observations: Observations) -> nn.Module:
    """The ATC study's backbone for DMControl, with PyTorch's default initialisation."""
    layers = Layers()
    for inputs, stride in ((observations.shape[0], 2), (32, 2), (32, 2), (32, 1)):
        layers.extend([nn.Conv2d(inputs, 32, 3, stride), nn.ReLU(inplace=True)])
    return layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def control_cnn_kaiming(observations: Observations) -> nn.Module:
    return kaiming(control_cnn(observations))


class SkippingPair(nn.Module):
    """Two 3x3 convolutions, each with a skip connection. The second skip starts before the first ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        summed = self.first(features) + features
        return (self.second(summed.relu()) + summed).relu_()


def dmlab_cnn(observations: Observations) -> nn.Module:
    """The ATC study's residual trunk for first-person worlds."""
    layers = Layers(*list(nature_cnn(observations))[:4], SkippingPair(64))  # type: ignore[call-overload]
    return kaiming(layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Motion(nn.Module):
    """Centres the newest frame, and replaces the older frames with their amplified differences from it.

    A ball is a few pixels on a still background. A network needs many thousands of updates to find it in raw frames,
    but only a few hundred to find it in the differences.
    """

    def __init__(self, observations: Observations) -> None:
        super().__init__()
        self._stack = observations.stack

    def forward(self, images: Tensor) -> Tensor:
        frames = images.unflatten(1, (self._stack, -1))
        newest = frames[:, -1:]
        return torch.cat([newest - newest.mean((3, 4), keepdim=True), 8 * (frames[:, :-1] - newest)], 1).flatten(1, 2)


def small_cnn(observations: Observations, width: int = 256, motion: bool = True) -> nn.Module:
    """The backbone for CPU scales: three convolutions, with the same normalisation and map size as the ResNet."""
    layers = Layers(Motion(observations)) if motion else Layers()
    for inputs, outputs, kernel, stride in ((observations.shape[0], 16, 5, 4), (16, 32, 3, 2), (32, width, 3, 2)):
        layers.extend([_conv(inputs, outputs, kernel, stride), _norm(outputs), nn.ReLU(inplace=True)])
    return layers


resnet18_half, atc_cnn_wide = partial(resnet18, width=32), partial(atc_cnn, width=64)
tiny_cnn, plain_cnn = partial(small_cnn, width=64), partial(small_cnn, motion=False)


def build_backbone(name: str, observations: Observations) -> nn.Module:
    return resolve_name(BACKBONES[name].function)(observations)


def seeded_backbone(name: str, observations: Observations, seed: int) -> nn.Module:
    """Seed torch and build a backbone. With one seed, every method starts from the same weights as Random."""
    seed_torch("initial weights", seed)
    return build_backbone(name, observations)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Put the network in eval mode inside the block, and restore each layer's mode afterwards."""
    modes = {layer: layer.training for layer in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def device_of(network: nn.Module) -> torch.device:
    return next((each.device for each in (*network.parameters(), *network.buffers())), torch.get_default_device())


def feature_shape(backbone: nn.Module, observations: Observations) -> tuple[int, int, int]:
    """Return the output's (channels, height, width), without compiling the backbone or updating its statistics."""
    device = device_of(backbone)
    with torch.no_grad(), evaluating(backbone):
        _, channels, height, width = backbone.forward(torch.zeros(1, *observations.shape, device=device)).shape
    return channels, height, width


def local_and_final(backbone: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the last feature map that is larger than the backbone's output, and the output itself."""
    if not isinstance(backbone, Layers):
        return _maps_from_hooks(backbone, images)
    local = features = images
    for layer in backbone.children():
        before, features = features, layer(features)
        if features.shape[-1] < before.shape[-1]:
            local = before
    return local, features


def _maps_from_hooks(backbone: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Find any network's local and final maps, by recording the inputs of its convolution and pooling layers."""
    maps: list[Tensor] = []
    layers = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d))
    hooks = [layer.register_forward_pre_hook(lambda _, inputs: maps.extend(inputs[:1])) for layer in layers]
    try:
        final = backbone.forward(images)
    finally:
        for hook in hooks:
            hook.remove()
    # The first recorded input is the image itself, so skip it.
    larger = [each for each in maps[1:] if len(each) == len(final) and each.shape[-1] > final.shape[-1]]
    if not larger:
        raise UserError(
            "This objective needs local features: a map inside the backbone that is larger than its output, and "
            "that enters a convolution or a pool. This backbone has none. Choose another objective or backbone."
        )
    return larger[-1], final
