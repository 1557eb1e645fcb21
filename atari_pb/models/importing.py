"""From a user's function, timm model or weights to a network, and to what its encoder file must say of it."""

from pathlib import Path

import torch
from torch import nn

from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.backbones import feature_shape
from atari_pb.models.encoder_file import Encoder, new_network, observations_of, read_encoder, recipe_in, with_weights
from atari_pb.models.fingerprint import check_fingerprint, seed_import
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.specs.task import Observations
from atari_pb.suites import DEFAULT_OBSERVATIONS


def imported(spec: ForeignSpec, weights: Path | None, code: Path | None) -> Encoder:
    """`weights` is the encoder file or checkpoint that the spec stands for, and `code` the file with its function."""
    observations = spec.observations or DEFAULT_OBSERVATIONS
    recipe: Header = {"backbone": f"{spec.kind}:{spec.name}", "observations": observations.model_dump()}
    recipe |= {"arguments": spec.arguments} if spec.arguments else {}
    seed_import(spec.seed)
    if spec.kind == "timm":
        return Encoder(TimmNetwork(spec.name, observations, **{"pretrained": True, **spec.arguments}), recipe)
    if weights is None:
        return Encoder(new_network(Path(spec.name), recipe, code), recipe | {"code": spec.content})
    stored, header = read_encoder(weights)
    if observations_of(header) != observations:
        raise UserError(f"{weights} was made for observations of {observations_of(header)}, not of {observations}.")
    network = with_weights(new_network(weights, header, code), stored, weights)
    check_fingerprint(network, header, weights, code)
    return Encoder(network, recipe | recipe_in(header) | ({"code": spec.code} if spec.code else {}))


def measured(network: nn.Module, observations: Observations, flop: bool) -> Header:
    """A network's sizes, as the catalogue has those of the built-in backbones. Counting the FLOP takes seconds."""
    sizes: Header = {
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "features": feature_shape(network, observations),
    }
    if flop:
        from torch.utils.flop_counter import FlopCounterMode

        # With gradients, since the counter cannot see into the fused layers that transformers use without them.
        with torch.enable_grad(), FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, *observations.shape))
        sizes["flop"] = counter.get_total_flops()
    return sizes
