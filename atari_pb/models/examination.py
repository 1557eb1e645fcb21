"""Testing a user's network on real frames, for faults that would lower its score without raising an error."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from atari_pb.errors import UserError
from atari_pb.models.adapters import OwnNetwork, as_feature_map
from atari_pb.wording import with_and

_ROUNDING, _MIN_VARIATION, _BORDER = 1e-5, 0.02, 3


def _change(one: Tensor, other: Tensor) -> float:
    """The largest difference, as a share of the largest feature."""
    return ((one - other).abs().max() / one.abs().max().clamp(min=1e-30)).item()


def _shape_warnings(output: Tensor, features: Tensor) -> Iterator[str]:
    _, channels, rows, columns = features.shape
    if rows == columns == 1:
        yield "its output is pooled to one vector, so the neck and Eigen-CAM see no positions"
    elif output.dim() == 3 and (dropped := output.shape[1] - rows * columns) > rows:  # beyond class and register tokens
        yield (
            f"of its {output.shape[1]} tokens, the first {dropped} are dropped. "
            f"If the rest are not a {rows} x {columns} grid of patches, return the map itself, as (N, C, H, W)"
        )
    elif channels == rows != columns:
        yield "its output seems to have its channels last, and is read as (N, C, H, W)"


def _blind_spots(network: nn.Module, images: Tensor, features: Tensor, stack: int) -> Iterator[str]:
    borders = {"top": (-2, 0), "bottom": (-2, -_BORDER), "left": (-1, 0), "right": (-1, -_BORDER)}
    unseen = []
    for name, (axis, start) in borders.items():
        (painted := images.clone()).narrow(axis, start, _BORDER).mul_(-1).add_(1)
        unseen += [name] if torch.equal(network(painted), features) else []
    if unseen:
        yield f"it never sees the {with_and(unseen)} of the screen. Give it a size that its strides or patches divide"
    frames = images.unflatten(1, (stack, -1))
    swapped = frames[:, [stack - 1, *range(1, stack - 1), 0]].flatten(1, 2) if stack > 1 else images
    if not torch.equal(swapped, images) and _change(features, network(swapped)) <= _ROUNDING:
        yield "it cannot tell the oldest frame from the newest, so it does not see which way things move"


@torch.no_grad()
def examine(network: nn.Module, images: Tensor, stack: int, to_train: bool = False) -> list[str]:
    """Return warnings about a network in eval mode, or raise `UserError` if its score would be meaningless.

    `images` are a few stacks of `stack` frames each. With `to_train`, checks of input sensitivity are skipped.
    """
    output = network.network(network.inputs(images)) if isinstance(network, OwnNetwork) else network(images)
    features = as_feature_map(output) if len(output) == len(images) else network(images)
    if not features.isfinite().all():
        raise UserError("This encoder gives NaN or infinite features for real frames. Check its weights.")
    warnings = list(_shape_warnings(output, as_feature_map(output)))
    if _change(features, network(images)) > _ROUNDING:  # randomness would invalidate the checks below
        warnings.append("its features for the same frames differ on each call, as if it sampled or shuffled its tokens")
        return warnings
    if _change(features[:1], network(images[:1])) > 100 * _ROUNDING:
        warnings.append("a frame's features depend on the rest of its batch, so they differ in training and evaluation")
    if to_train:
        return warnings
    if _change(features, features[:1]) <= _ROUNDING:
        raise UserError(
            "This encoder is blind: it gives different frames the same features. It takes floats in [0, 1]."
        )
    if (varies := features.double().std(0).norm() / features.double().mean(0).norm()) < _MIN_VARIATION:
        warnings.append(
            f"its features vary by only {varies:.2%} of their size. If it expects 0 to 255, multiply its input by 255"
        )
    return [*warnings, *_blind_spots(network, images[:2], network(images[:2]), stack)]
