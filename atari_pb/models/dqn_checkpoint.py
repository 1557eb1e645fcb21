"""A DQN agent from a checkpoint of the Atari Agents collection."""

import io
from collections.abc import Mapping

from torch import Tensor, nn

from atari_pb.errors import UserError
from atari_pb.models.checkpoint import load_safely


def read_dqn(content: bytes, place: str, actions: int) -> nn.Module:
    """The DQN in a checkpoint. It takes stacks in [0, 1], and gives a value for each action."""
    checkpoint = load_safely(io.BytesIO(content), place)
    stored = checkpoint.get("estimator_state") if isinstance(checkpoint, Mapping) else None
    if not (isinstance(stored, Mapping) and all(isinstance(value, Tensor) for value in stored.values())):
        raise UserError(f"{place} has no `estimator_state` of tensors, so it is not an Atari Agents checkpoint.")
    convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    network = nn.Sequential()
    network.add_module("features", nn.Sequential(*(layer for each in convolutions for layer in (each, nn.ReLU()))))
    network.add_module("flatten", nn.Flatten())
    network.add_module("head", nn.Sequential(nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, actions)))
    weights = {str(name).removeprefix("_AtariNet__"): value for name, value in stored.items()}
    found, wanted = ({name: tuple(each[name].shape) for name in each} for each in (weights, network.state_dict()))
    if wrong := [name for name in wanted | found if found.get(name) != wanted.get(name)]:
        raise UserError(
            f"{place} is not a DQN with {actions} actions: `{wrong[0]}` is {found.get(wrong[0], 'absent')}, and should "
            f"be {wanted.get(wrong[0], 'absent')}. Use the checkpoints of DQN_modern or MDQN_modern."
        )
    if broken := [name for name, value in weights.items() if not value.isfinite().all()]:
        raise UserError(f"{place}: `{broken[0]}` is not finite. Use another checkpoint.")
    network.load_state_dict(weights)
    return network.eval().requires_grad_(False)
