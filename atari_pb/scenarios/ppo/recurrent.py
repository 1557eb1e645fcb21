"""PPO's head with an LSTM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from atari_pb.data.augmentation import to_device
from atari_pb.errors import UserError
from atari_pb.models.backbones import kaiming
from atari_pb.models.precision import full_precision
from atari_pb.scenarios.networks import Head, allowed_actions, sample
from atari_pb.scenarios.ppo import PPOSpec
from atari_pb.scenarios.ppo.centring import policy_neck
from atari_pb.suites import TASKS

NO_CHOICE = -1
"""The previous action at an episode's first step, where the LSTM's state is reset to zeros."""


@dataclass(frozen=True)
class Memory:
    """The LSTM's inputs, other than features, for T steps of B environments."""

    state: Tensor
    """The hidden and cell states before the first step, of shape (2, B, width)."""
    last_choices: np.ndarray
    """The action before each step, indexed from 0. This and `last_rewards` have shape (T, B)."""
    last_rewards: np.ndarray

    @classmethod
    def blank(cls, count: int, width: int, device: torch.device) -> Self:
        state = torch.zeros(2, count, width, device=device)
        return cls(state, np.full((1, count), NO_CHOICE), np.zeros((1, count), np.float32))

    @classmethod
    def joined(cls, steps: Sequence["Memory"]) -> Self:
        choices, rewards = zip(*((step.last_choices, step.last_rewards) for step in steps), strict=True)
        return cls(steps[0].state, np.vstack(choices), np.vstack(rewards))

    def of(self, environments: np.ndarray) -> "Memory":
        state = self.state.index_select(1, to_device(environments, self.state.device))
        return Memory(state, self.last_choices[:, environments], self.last_rewards[:, environments])

    def after(self, choices: np.ndarray, rewards: np.ndarray) -> Self:
        return replace(self, last_choices=choices[None].copy(), last_rewards=rewards[None].astype(np.float32))

    def without(self, over: np.ndarray) -> Self:
        """Return the memory, reset for the episodes that are `over`."""
        return replace(self, last_choices=np.where(over, NO_CHOICE, self.last_choices))


class RecurrentActorCritic(Head):
    """A head whose LSTM reads the neck's output and the last action and reward, with a skip past the LSTM."""

    def __init__(self, shape: tuple[int, int, int], spec: PPOSpec, actions: Discrete) -> None:
        super().__init__()
        self.width, self.allowed = spec.model.latent, allowed_actions(actions)
        self.neck = policy_neck(shape, spec.model, spec.centres_features)
        self.output = nn.Linear(self.width, len(self.allowed) + 1)
        self.lstm = nn.LSTM(self.width + len(self.allowed) + 1, self.width)
        kaiming(self)
        self._task, self._reward_scale = TASKS[spec.emulator.game], spec.training.reward_scale
        self._states: dict[int, Tensor] = {}

    def forward(self, features: Tensor, memory: Memory) -> tuple[Tensor, Tensor, Tensor]:
        """Return log-probabilities, values and the last state. `features` are ordered by time, then environment."""
        continuing = memory.last_choices != NO_CHOICE
        one_hot = memory.last_choices[..., None] == np.arange(len(self.allowed))
        previous = np.dstack([one_hot, memory.last_rewards * continuing]).astype(np.float32)
        kept = to_device(continuing[..., None], features.device)
        with full_precision(features):
            latents = self.neck(features.float())
            inputs = torch.cat([latents.unflatten(0, continuing.shape), to_device(previous, features.device)], 2)
            state, outputs = memory.state, []
            # One call for each stretch of time in which no episode starts.
            for start, stop in pairwise([0, *(np.flatnonzero(~continuing[1:].all(1)) + 1), len(inputs)]):
                output, last = self.lstm(inputs[start:stop], (state * kept[start]).split(1))
                state = torch.cat(last)
                outputs.append(output)
            scores = self.output(torch.cat(outputs).flatten(0, 1) + latents)
        return scores[:, :-1].log_softmax(1), scores[:, -1], state

    def act(self, features: Tensor, rng: np.random.Generator) -> np.ndarray:
        raise UserError(
            "This policy is recurrent. Call it as policy(stacks, episodes, last_actions, last_rewards), "
            "with the episodes' numbers, and with None for the last two at the first step."
        )

    def act_in(
        self,
        features: Tensor,
        rng: np.random.Generator,
        episodes: np.ndarray,
        last_actions: np.ndarray | None,
        last_rewards: np.ndarray | None,
    ) -> np.ndarray:
        memory = Memory.blank(len(episodes), self.width, features.device)
        if last_actions is not None and last_rewards is not None:
            rewards = self._reward_scale * self._task.learnt_rewards(np.asarray(last_rewards))
            state = torch.stack([self._states[number] for number in episodes], 1)
            memory = replace(memory, state=state).after(np.asarray(last_actions) - self.allowed.start, rewards)
        log_probs, _, state = self(features, memory)
        self._states.update(zip(episodes, state.unbind(1), strict=True))
        return sample(log_probs.cpu().numpy(), rng) + self.allowed.start
