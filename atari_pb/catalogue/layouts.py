"""The layouts in which data sets are stored. To add one, write a module with its class, and list it here."""

from typing import Any

from atari_pb.registry import Registry

LAYOUTS: Registry[Any] = Registry(
    dqn_replay="atari_pb.suites.atari.layouts.dqn_replay:LAYOUT",
    rl_unplugged="atari_pb.suites.atari.layouts.rl_unplugged:LAYOUT",
    atari_pb="atari_pb.suites.atari.layouts.atari_pb:LAYOUT",
)
"""The layouts with runs and checkpoints (`data.layouts.Layout`). Their files are streamed from a folder or a URL."""

EPISODE_LAYOUTS: Registry[Any] = Registry(
    npz="atari_pb.data.npz:LAYOUT",
    minari="atari_pb.data.minari:LAYOUT",
)
"""The layouts with files of episodes in a folder (`data.episodes.EpisodeLayout`)."""

AGENTS_LAYOUT = "atari_agents"
"""The layout of published DQN checkpoints, from which data is recorded locally."""
