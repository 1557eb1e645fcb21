"""How data sets are stored. A new layout is a file with a `data.layouts.Layout`, and a line here."""

from typing import Any

from atari_pb.registry import Registry

LAYOUTS: Registry[Any] = Registry(
    dqn_replay="atari_pb.suites.atari.layouts.dqn_replay:LAYOUT",
    rl_unplugged="atari_pb.suites.atari.layouts.rl_unplugged:LAYOUT",
    atari_pb="atari_pb.suites.atari.layouts.atari_pb:LAYOUT",
)
