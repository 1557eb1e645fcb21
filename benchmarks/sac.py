"""SAC's update beside Stable-Baselines3's, stored latents beside images, and the replay's memory.

An update has the networks and batch of Stooke et al.'s Table 1, and trains the actor every time, on two cores.
Ours includes sampling and shifting. The baseline has copies of the same networks, and no shift.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.sac import SACSpec
from atari_pb.scenarios.sac.agent import SACAgent
from atari_pb.specs.site import Compute
from atari_pb.study.atc.control import atc_control
from atari_pb.suites.control.tasks import OBSERVATIONS
from atari_pb.training.devices import Hardware
from benchmarks.inputs import paper_settings
from benchmarks.measuring import cores, in_new_process, megabytes, side_by_side
from benchmarks.table import Row

_ACTIONS, _ROWS = 2, 1000


class _Features(BaseFeaturesExtractor):
    """The backbone and a latent layer. The actor's reads the critics' backbone, without training it."""

    def __init__(self, space: gymnasium.Space[Any], width: int) -> None:
        super().__init__(space, width)
        self.backbone: nn.Module = nn.Identity()
        self.latent: nn.Module = nn.Identity()
        self.borrowed: list[nn.Module] = []

    def forward(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            images = self.borrowed[0](images) if self.borrowed else images
        return self.latent(self.backbone(images))


class _Rescaled(nn.Module):
    def forward(self, spread: Tensor) -> Tensor:
        return -10 + 6 * (spread.tanh() + 1)


def peer_of(agent: SACAgent, bytes_in: bool = False) -> Any:
    """Stable-Baselines3's SAC with copies of the agent's networks. With `bytes_in`, it scales images itself."""
    settings, env = agent.settings, gymnasium.Env[Any, Any]()
    env.observation_space = gymnasium.spaces.Box(0, 255, OBSERVATIONS.shape, np.uint8)
    env.action_space = gymnasium.spaces.Box(-1, 1, (_ACTIONS,))
    options = {
        "features_extractor_class": _Features,
        "features_extractor_kwargs": {"width": settings.latent},
        "net_arch": [settings.hidden] * 2,
        "normalize_images": bytes_in,
    }
    peer: Any = SAC(
        "CnnPolicy",
        env,
        settings.lr,
        _ROWS,
        ent_coef=f"auto_{settings.temperature}",
        policy_kwargs=options,
        device="cpu",
    )
    peer.set_logger(Logger(None, []))
    for theirs, backbone, ours in (
        (peer.critic, agent.backbone, agent.critics),
        (peer.critic_target, agent.target_backbone, agent.target_critics),
    ):
        theirs.features_extractor.backbone, theirs.features_extractor.latent = copy.deepcopy((backbone, ours.latent))
        for network, mlp in zip(theirs.q_networks, ours.mlps, strict=True):
            network.load_state_dict(mlp.state_dict())
    actor, last = peer.actor, agent.actor.mlp[-1].state_dict()
    actor.features_extractor.latent = copy.deepcopy(agent.actor.latent)
    actor.features_extractor.borrowed = [peer.critic.features_extractor.backbone]
    actor.latent_pi.load_state_dict(agent.actor.mlp[:-1].state_dict())
    for half, layer in enumerate((actor.mu, actor.log_std)):
        layer.load_state_dict({name: weight.chunk(2)[half] for name, weight in last.items()})
    actor.log_std = nn.Sequential(actor.log_std, _Rescaled())
    for network in (actor, peer.critic):
        network.optimizer = torch.optim.Adam(network.parameters(), settings.lr)
    return peer


def _agent(rows: int = _ROWS, frozen: bool = False, **training: object) -> SACAgent:
    """With Table 1's sizes. Speed does not depend on what the frames show, so they are noise."""
    own = {"tasks": ["walker_walk"], "arms": ["rad_sac"], "objectives": [], "multi_task": None}
    spec = atc_control(paper_settings(atc_control=own)).runs[0].job.spec
    assert isinstance(spec, SACSpec)
    spec = spec.model_copy(update={"frozen": frozen, "training": spec.training.model_copy(update=training)})
    backbone = seeded_backbone(spec.model.backbone, OBSERVATIONS, 0)
    agent, rng = SACAgent(spec, backbone, _ACTIONS, 0, Hardware(Compute(device="cpu"))), np.random.default_rng(0)
    stacks = rng.integers(256, size=(10, *OBSERVATIONS.shape), dtype=np.uint8)
    for row in range(rows):
        agent.observe(stacks[row % 10], first=row % 500 == 0)
        if row % 500 < 499:
            agent.replay.act(rng.uniform(-1, 1, _ACTIONS), rng.random(), terminal=False)
    return agent


def _replay_gigabytes() -> float:
    _agent(0)
    before = megabytes("VmRSS")
    agent = _agent(100_000)
    assert agent.replay.added == agent.settings.replay_size
    return (megabytes("VmRSS") - before) / 1000


def _two_updates(agent: SACAgent) -> Callable[[], None]:
    def work() -> None:
        for number in (0, 1):  # with and without the actor
            agent.update(number)

    return work


def measure() -> Iterator[Row]:
    def row(what: str, ours: float, theirs: float) -> Row:
        return Row(what, f"{500 * ours:,.0f} ms", f"{500 * theirs:,.0f} ms", theirs / ours)

    with cores(2):
        agent = _agent(actor_every=1)  # as the peer's does
        peer, rng = peer_of(agent, bytes_in=True), np.random.default_rng(0)
        for _ in range(_ROWS):
            now, later = rng.integers(256, size=(2, 1, *OBSERVATIONS.shape), dtype=np.uint8)
            peer.replay_buffer.add(now, later, rng.uniform(-1, 1, (1, _ACTIONS)), rng.random(1), np.zeros(1), [{}])
        times = side_by_side(_two_updates(agent), lambda: peer.train(2, agent.settings.batch_size), rounds=2)
        yield row("SAC update", times[0], times[1])
        times = side_by_side(*(_two_updates(_agent(frozen=True, stored_latents=each)) for each in (True, False)))
        yield row("SAC update, `stored_latents`", times[0], times[1])
    taken = in_new_process(_replay_gigabytes)
    yield Row("SAC replay, 100,000 steps", f"{taken:.2f} GB")
