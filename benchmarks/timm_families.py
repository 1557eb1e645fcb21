"""Put a small untrained model of each timm family through `timm:NAME`, and see what kind of feature map it gives.

A right shape does not show that the cells are in their places. So each quarter of the frame is changed in turn, and a
cell should answer most to the quarter that it lies in. Some untrained networks mix the whole frame into every cell, and
their maps must then be those that timm itself lays out. docs/backbones.md has the tally.
"""

import argparse
import re
from collections import Counter
from typing import Any

import timm
import torch
from torch import nn

from atari_pb.errors import UserError
from atari_pb.models.batch_norm import batch_norms
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.suites import DEFAULT_OBSERVATIONS

_SIZES = ("atto|nano|xx|_t0|_s0|_b0|_0\\d\\d", "tiny|_ti(?![a-z])|femto|_xs|_t$", "small|_s(?![a-z])|18", "base")
_LEAST_IN_PLACE = 0.95


def small_model(family: str) -> str:
    """By its name alone, since building every model to count its weights takes longer than the check."""

    def size(name: str) -> tuple[int, list[int], int]:
        rank = next((rank for rank, words in enumerate(_SIZES) if re.search(words, name)), len(_SIZES))
        return rank, [int(number) for number in re.findall(r"\d+", name)] or [0], len(name)

    return min(timm.list_models(module=family, exclude_filters="test_*"), key=size)


def cheaper(name: str) -> dict[str, Any]:
    """A model that was trained on very large images gets a third or a quarter of their side."""
    trained = timm.get_pretrained_cfg(name)
    side = trained.input_size[-1] if trained else 0
    return {"img_size": side // (3 if side % 4 else 4)} if side > 512 else {}


@torch.no_grad()
def share_in_place(network: nn.Module) -> tuple[torch.Size, float]:
    """The map's shape, and the share of its cells that answer most to their own quarter, away from the borders."""
    images = torch.rand(DEFAULT_OBSERVATIONS.shape).repeat(5, 1, 1, 1)
    halves = (slice(images.shape[-1] // 2), slice(images.shape[-1] // 2, None))
    for quarter in range(4):
        images[quarter, :, halves[quarter // 2], halves[quarter % 2]] *= 0.1
    maps = network(images).double()
    answers = (maps[:4] - maps[4]).norm(dim=1)
    strongest = (answers / answers.mean((1, 2), keepdim=True)).argmax(0)
    rows, columns = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in strongest.shape), indexing="ij")
    clear = (rows.abs() > 0.4) & (columns.abs() > 0.4)
    return maps.shape[1:], (strongest == 2 * (rows > 0) + (columns > 0))[clear].float().mean().item()


@torch.no_grad()
def is_timms_own_map(network: TimmNetwork) -> bool:
    images = torch.rand(2, *DEFAULT_OBSERVATIONS.shape)
    ours, prepared = network.eval()(images), network._prepared(images)
    theirs = network.network.forward_features(prepared)
    if not isinstance(theirs, torch.Tensor) or theirs.dim() != 4:
        theirs = network.network.forward_intermediates(prepared, indices=1, norm=True, intermediates_only=True)[-1]
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-4, atol=0)


def verdict(name: str) -> tuple[str, str]:
    torch.manual_seed(0)
    try:
        shape, share = share_in_place(network := TimmNetwork(name, DEFAULT_OBSERVATIONS, **cheaper(name)))
        if share < _LEAST_IN_PLACE:  # under BatchNorm's first statistics, the frame may fade before the last layer
            norms = batch_norms(network.train())
            network.eval()
            nn.ModuleList(norms).train()
            share = max(share, share_in_place(network)[1])
    except UserError as error:
        return "refused", str(error)
    except Exception as error:
        return "CRASHED", f"{error!r:.200}"
    remark = " x ".join(map(str, shape))
    if shape[1:] == (1, 1):
        return "pooled", remark
    remark += f", {share:.0%} of cells in place"
    if share >= _LEAST_IN_PLACE:
        return "spatial", remark
    return ("spatial", f"{remark}, and equal to timm's own map") if is_timms_own_map(network) else ("MISPLACED", remark)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.timm_families", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help="by default, one of each family")
    torch.set_flush_denormal(True)
    tally = Counter[str]()
    for name in parser.parse_args().names or map(small_model, timm.list_modules()):
        kind, remark = verdict(name)
        tally[kind] += 1
        print(f"{kind:10}{name:40}{remark}", flush=True)
    print(f"timm {timm.__version__}:", ", ".join(f"{count} {kind}" for kind, count in tally.most_common()))
    raise SystemExit(bool(tally["CRASHED"] + tally["MISPLACED"]))


if __name__ == "__main__":
    main()
