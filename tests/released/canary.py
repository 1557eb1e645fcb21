import hashlib

import torch
from torch import nn


def canary():
    """A hash of some plain torch arithmetic. Where it differs, this machine rounds otherwise than the fixtures' did."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(4, 16, 5, 4), nn.GroupNorm(4, 16), nn.Flatten(), nn.Linear(6400, 9))
        network(torch.randn(8, 4, 84, 84)).log_softmax(1).sin().sum().backward()
    return hashlib.sha256(b"".join(weight.grad.numpy().tobytes() for weight in network.parameters())).hexdigest()
