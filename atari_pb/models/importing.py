"""Building a network and its encoder-file header from a user's function, timm model or weights."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from atari_pb.errors import UserError
from atari_pb.files import Header, read_tensor_header
from atari_pb.models.backbones import feature_shape
from atari_pb.models.behaviour import check_fingerprint, checked_network, isolated_torch, network_behaviour, seed_import
from atari_pb.models.encoder_file import Encoder, new_network, observations_of, read_encoder, recipe_in, with_weights
from atari_pb.models.examination import examine
from atari_pb.models.timm_network import TimmNetwork, import_timm, resolved_arguments
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.specs.task import Observations
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.suites.atari.trial import trial_images
from atari_pb.user_code.behaviour import Behaviour


def imported(spec: ForeignSpec, weights: Path | None, code: Path | None) -> Encoder:
    """Build the spec's encoder. `weights` is its encoder file or checkpoint, and `code` the file with its function."""
    observations = spec.observations or DEFAULT_OBSERVATIONS
    recipe: Header = {"backbone": f"{spec.kind}:{spec.name}", "observations": observations.model_dump()}
    recipe |= {"arguments": spec.arguments} if spec.arguments else {}
    seed_import(spec.seed)
    if spec.kind == "timm":
        arguments = resolved_arguments(spec.name, observations, {"pretrained": True, **spec.arguments})
        model = TimmNetwork(spec.name, observations, **arguments)
        return Encoder(model, recipe | {"arguments": arguments, "notes": model.notes})
    if weights is None:
        return Encoder(new_network(Path(spec.name), recipe, code), recipe)
    stored, header = read_encoder(weights)
    if observations_of(header) != observations:
        raise UserError(f"{weights} was made for observations of {observations_of(header)}, not of {observations}.")
    network = with_weights(new_network(weights, header, code), stored, weights)
    check_fingerprint(network, header, weights, code)
    return Encoder(network, recipe | recipe_in(header) | {"notes": header.get("notes", [])})


def behaviour_of(file: Path, spec: ForeignSpec, code: Path | None, trained: bool) -> tuple[Behaviour, bool]:
    """Return the network's fingerprint, and whether all its weights have `requires_grad`. `file` is weights or code."""
    with isolated_torch():
        network, recipe = imported(spec, file if spec.kind == "weights" else None, code)
        all_learn = all(weight.requires_grad for weight in network.parameters())
        return network_behaviour(network, observations_of(recipe), trained), all_learn


def loads_as_stored(path: Path, spec: ForeignSpec) -> bool:
    """Whether a timm model loads, offline, with the same weights as its encoder file has."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import_timm()
    try:
        now, stored = imported(spec, None, None).network.state_dict(), read_encoder(path)[0]
        torch.testing.assert_close(now, stored)
    except (UserError, AssertionError):
        return False
    return True


def has_stored_size(path: Path, spec: ForeignSpec) -> bool:
    """Whether the spec's timm model resizes frames to the same size as the model in this encoder file."""
    header = read_tensor_header(path)
    arguments = resolved_arguments(spec.name, observations_of(header), spec.arguments)
    stored, now = (new_network(path, each, None) for each in (header, header | {"arguments": arguments}))
    return stored.size == now.size


def examined(network: nn.Module, observations: Observations, to_train: bool) -> list[str]:
    return examine(network, torch.from_numpy(trial_images(observations)), observations.stack, to_train)


def imported_before(
    code: Path | None, paths: Sequence[Path], now: Behaviour, trained: bool
) -> tuple[Path, list[str]] | None:
    """Find an earlier release's encoder file whose network has the fingerprint `now`. Return it with its warnings."""
    with isolated_torch():
        for path in paths:
            weights, header = read_encoder(path)
            try:
                network = checked_network(path, header, weights, code)
            except UserError:
                continue
            if now.matches(network_behaviour(network, observations := observations_of(header), trained)):
                return path, examined(network, observations, header["settings"].get("seed") is not None)
    return None


def measured(network: nn.Module, observations: Observations, flop: bool) -> Header:
    """Measure the sizes that the catalogue lists for built-in backbones. Counting FLOP takes seconds."""
    sizes: Header = {
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "features": feature_shape(network, observations),
    }
    if flop:
        from torch.utils.flop_counter import FlopCounterMode

        # Enable gradients: without them, transformers use fused layers, which the counter cannot measure.
        with torch.enable_grad(), FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, *observations.shape))
        sizes["flop"] = counter.get_total_flops()
    return sizes
