"""Numerical fingerprints of a user's network, and checking encoder files against them."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.backbones import device_of, evaluating
from atari_pb.models.encoder_file import new_network, observations_of, recipe_in, save_encoder, with_weights
from atari_pb.models.torch_seed import seed_torch
from atari_pb.seeding import stream
from atari_pb.specs.jobs import digest
from atari_pb.specs.task import Observations
from atari_pb.suites.atari.trial import trial_images
from atari_pb.user_code.behaviour import Behaviour, Sketch

WEIGHTS, OUTPUTS, GRADIENTS = 1e-5, 1e-4, 3e-2
"""Rounding tolerances, as fractions of a tensor's norm."""
_WIDTH, _PROJECTIONS = 1021, 4


def sketch(tensor: Tensor, tolerance: float) -> Sketch:
    """Summarise a tensor by a few random projections. Outer-product directions keep large tensors cheap."""
    values = tensor.detach().to_dense().flatten().real.double().nan_to_num(0, 0, 0)
    rows = F.pad(values, (0, -len(values) % _WIDTH)).view(-1, _WIDTH)
    directions = torch.from_numpy(stream("sketch").standard_normal((_WIDTH + len(rows), _PROJECTIONS)))
    return [tolerance * values.norm().item(), *((rows @ directions[:_WIDTH]) * directions[_WIDTH:]).sum(0).tolist()]


def tensors_of(module: nn.Module) -> list[Tensor]:
    return [each for each in module.state_dict().values() if isinstance(each, Tensor)]


def gradient_sketch(total: Tensor, weights: Iterable[Tensor]) -> Sketch:
    """Sketch only the gradients' norms, since their directions change too much when rounding flips a ReLU."""
    trained = [weight for weight in weights if weight.requires_grad]
    found = torch.autograd.grad(total, trained, allow_unused=True) if trained and total.requires_grad else ()
    return sketch(torch.tensor([0.0 if each is None else each.to_dense().norm().item() for each in found]), GRADIENTS)


@contextmanager
def isolated_torch() -> Iterator[None]:
    """Turn off the caller's inference mode and CPU autocast inside the block, and restore its random state after."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        yield


def network_behaviour(network: nn.Module, observations: Observations, trained: bool) -> Behaviour:
    """Sketch a network's tensors and its outputs on real frames and noise. If `trained`, add one training pass."""
    noise = stream("behaviour").random((1, *observations.shape), np.float32)
    images, tensors = torch.from_numpy(np.concatenate([trial_images(observations)[:2], noise])), tensors_of(network)
    seed_torch("behaviour")
    with torch.no_grad():
        output = network.eval()(images)
    exact = [[str(each.dtype), *each.shape] for each in (output, *tensors)]
    sketches = [*(sketch(each, WEIGHTS) for each in tensors), *(sketch(each, OUTPUTS) for each in output)]
    if trained:
        exact.append([weight.requires_grad for weight in network.parameters()])
        learning = copy.deepcopy(network).train()
        output = learning(images)
        # Batch statistics of only three stacks magnify rounding errors, so the tolerance is wider.
        sketches += [sketch(each, 10 * OUTPUTS) for each in (output, *learning.buffers())]
        sketches.append(gradient_sketch((output * torch.randn(output.shape)).sum(), learning.parameters()))
    return Behaviour(exact=digest(exact), sketches=[*sketches])


@torch.no_grad()
def fingerprint(network: nn.Module, observations: Observations) -> list[float]:
    """Random projections of the network's output. Encoder files store them to detect changes outside `state_dict`."""
    rng = stream("fingerprint")
    seed_torch("fingerprint")
    with evaluating(network):
        output = network.forward(torch.from_numpy(rng.random((1, *observations.shape), np.float32)))
    output = output.flatten().double().numpy()
    return [float(output @ rng.standard_normal(len(output))) for _ in range(8)]


def save_network(path: Path, network: nn.Module, recipe: Header, **details: object) -> None:
    """Save the network as an encoder file. `recipe` says how to build it, and may be another encoder's header."""
    rest, observations = recipe_in(recipe), observations_of(recipe)
    backbone, _ = rest.pop("backbone"), rest.pop("observations", None)
    if backbone not in BACKBONES:
        on_cpu = network if device_of(network).type == "cpu" else copy.deepcopy(network).cpu()
        with torch.random.fork_rng(devices=[]):
            details["fingerprint"] = fingerprint(on_cpu, observations)
    save_encoder(path, network.state_dict(), backbone, observations, **rest, **details)


def seed_import(seed: int | None) -> None:
    """Seed torch before building a user's network. `seed` is None for an encoder that is only scored."""
    seed_torch(*(["foreign encoder"] if seed is None else ["initial weights", seed]))


def check_fingerprint(network: nn.Module, header: Header, path: Path, code: Path | type | None) -> None:
    known = header.get("fingerprint")
    if known and not np.allclose(fingerprint(network, observations_of(header)), known, 0, 1e-3 * np.abs(known).max()):
        raise UserError(
            f"{code or header['backbone']} gives other features than when {path} was made, with the same weights. "
            "Keep its code as it was, and make every tensor that it draws or loads a parameter or a buffer."
        )


def checked_network(path: Path, header: Header, weights: Mapping[str, Tensor], code: Path | None) -> nn.Module:
    seed_import(header["settings"].get("seed"))
    network = with_weights(new_network(path, header, code), weights, path)
    check_fingerprint(network, header, path, code)
    return network
