"""Demonstrators that generate a data set: a user's policy, or a DQN checkpoint."""

import inspect
import random
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from atari_pb.errors import UserError
from atari_pb.seeding import derive_seed
from atari_pb.specs.datasets import OBSERVATION_NAMES, Player
from atari_pb.specs.jobs import Checkpoint, EmulatorSpec
from atari_pb.specs.task import Discrete, TaskSpec
from atari_pb.suites import TASKS, make_env
from atari_pb.suites.importing import MinimalActions
from atari_pb.user_code.behaviour import Behaviour
from atari_pb.user_code.loading import load_from_file, neighbours_importable

_TRIAL_STEPS = 256


class DqnPlayer:
    """A greedy DQN policy, which can act in a batch of episodes."""

    def __init__(self, content: bytes, place: str, task: TaskSpec, device: object = "cpu") -> None:
        import torch

        from atari_pb.models.dqn_checkpoint import read_dqn
        from atari_pb.training.devices import PaddedBatches

        assert isinstance(task.actions, Discrete)
        self._send = PaddedBatches(torch.device(str(device)))
        self._network = read_dqn(content, place, task.actions.count).to(str(device))

    def __call__(self, stacks: np.ndarray, *_: object) -> np.ndarray:
        import torch

        with torch.inference_mode():
            return self._network(self._send(stacks.copy()) / 255)[: len(stacks)].argmax(1).cpu().numpy()

    def act(self, stack: np.ndarray, first: bool) -> int:
        return int(self(stack[None])[0])


class UserPlayer:
    """A user's policy or policy factory, which receives each entry of `offered` that it has a parameter for."""

    def __init__(
        self,
        function: Callable[..., Any],
        place: str,
        task: TaskSpec,
        offered: Mapping[str, Any],
        arguments: Mapping[str, Any],
        action_set: str | None = None,
    ) -> None:
        self._place, self._task = place, task
        self.minimal = MinimalActions(task) if action_set == "full" else None
        signature = inspect.signature(function)
        given = {name: value for name, value in offered.items() if name in signature.parameters} | dict(arguments)
        is_policy = next(iter(signature.parameters), None) in OBSERVATION_NAMES  # otherwise it is a factory
        try:
            signature.bind(*([None] if is_policy else []), **given)
        except TypeError as error:
            raise UserError(
                f"{place} cannot be called: {error}. It may take {', '.join(offered)} and the data set's `arguments`."
            ) from None
        self._policy = (lambda stack: function(stack, **given)) if is_policy else function(**given)
        if not (callable(self._policy) or hasattr(self._policy, "predict")):
            raise UserError(
                f"{place} returned a {type(self._policy).__name__}. It must return a function from an observation to "
                "an action, or an agent with Stable-Baselines3's `predict`."
            )
        declared = getattr(getattr(self._policy, "action_space", None), "n", None)
        if not action_set and isinstance(task.actions, Discrete) and declared == task.actions.most > task.actions.count:
            raise UserError(f"The policy of {place} has {declared} actions. Give the data set `actions: full`.")

    def act(self, stack: np.ndarray, first: bool) -> Any:
        policy, actions = self._policy, self._task.actions
        if first and hasattr(policy, "reset"):
            policy.reset()
        answer = policy.predict(stack.copy()) if hasattr(policy, "predict") else policy(stack.copy())
        answer = answer[0] if isinstance(answer, tuple) else answer  # `predict` returns (action, recurrent state)
        action = np.ravel(answer.tolist() if hasattr(answer, "tolist") else answer)
        is_numbers = action.dtype.kind in "iuf"
        if isinstance(actions, Discrete):
            count = actions.most if self.minimal else actions.count
            if is_numbers and len(action) == 1 and action[0] in range(count):
                return int(self.minimal(int(action[0])) if self.minimal else action[0])
            wanted = f"one of 0 to {count - 1}."
            if count < actions.most:
                wanted += f" If it uses the full set of {actions.most}, give the data set `actions: full`."
        elif is_numbers and len(action) == actions.size and np.isfinite(action).all():
            return action.astype(np.float32)
        else:
            wanted = f"{actions.size} finite numbers."
        shown = action[0] if len(action) == 1 else f"{len(action)} values"
        raise UserError(f"The policy of {self._place} gave {shown}, and an action of {self._task.name} is {wanted}")


def seed_libraries(*name: object) -> None:
    """Seed the global generators of Python, NumPy and torch, which a user's policy may draw from."""
    seed = derive_seed(*name) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def load_player(
    file: Path, player: Player, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, roms: Path | None
) -> UserPlayer:
    env, task = make_env(emulator, roms), TASKS[emulator.game]
    offered = {"game": task.name, "env": env, "run": run, "checkpoint": checkpoint}
    env.action_space.seed(derive_seed("policy", task.name, run, checkpoint))
    seed_libraries("policy")
    with neighbours_importable(file):
        function = load_from_file(file, str(player.function))
        seed_libraries("policy")  # seed again, since the file may have imported torch
        built = UserPlayer(function, f"{file}:{player.function}", task, offered, player.arguments, player.actions)
        built.act(make_env(emulator, roms).reset(seed=0)[0], True)  # a trial call, which leaves `env` untouched
    return built


def policy_behaviour(
    file: Path, player: Player, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, roms: Path | None
) -> Behaviour:
    """Fingerprint a user's policy by its actions along a fixed random trajectory."""
    emulator = emulator.model_copy(update={"preset": "dopamine", "max_steps": _TRIAL_STEPS})
    # The patch makes NumPy generators deterministic even if the policy creates them without a seed.
    with patch("numpy.random.bit_generator.randbits", int), neighbours_importable(file):
        built = load_player(file, player, emulator, run, checkpoint, roms)
        env, over, actions = make_env(emulator, roms), True, []
        env.action_space.seed(0)
        for step in range(_TRIAL_STEPS):
            if over:
                stack, _ = env.reset(seed=step)
            actions.append(built.act(stack, over))
            stack, _, terminated, truncated, _ = env.step(env.action_space.sample())
            over = terminated or truncated
    return Behaviour(exact="", sketches=[[1e-3, *np.ravel(actions).tolist()]])
