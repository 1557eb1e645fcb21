"""The registry of downstream scenarios. To add one, write a `Scenario` in a file or folder and list it here."""

from typing import Any

from atari_pb.registry import Registry
from atari_pb.scenarios.base import Scenario

SCENARIOS: Registry[Scenario[Any, Any]] = Registry(
    offline_bc="atari_pb.scenarios.offline_bc:OFFLINE_BC",
    online_rl="atari_pb.scenarios.rainbow:RAINBOW",
    online_ppo="atari_pb.scenarios.ppo:PPO_SCENARIO",
    online_sac="atari_pb.scenarios.sac:SAC_SCENARIO",
)
