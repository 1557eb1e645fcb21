"""Prioritised n-step replay that stores each frame once. Bookkeeping is on the CPU, and sampling on the device."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from atari_pb.data.augmentation import to_device
from atari_pb.scenarios.feature_cache import MemoryBudget
from atari_pb.specs.task import Observations

_LEVELS = 2**32


class Replay:
    """One run's ring buffer. Call `observe` for each observation, and `act` for each action taken.

    A step can be drawn only once its n rewards and the next observation are stored. Until then its priority is 0.
    """

    def __init__(self, capacity: int, observations: Observations, n_step: int, gamma: float) -> None:
        self.capacity, self.observations, self._n_step, self._gamma = capacity, observations, n_step, gamma
        self._arrays: dict[str, np.ndarray] = {
            "depths": np.zeros(capacity, np.int8),  # how many frames of the stack are not padding
            "actions": np.zeros(capacity, np.int64),
            "returns": np.zeros(capacity, np.float32),
            "discounts": np.zeros(capacity, np.float32),
            "next_slots": np.zeros(capacity, np.int64),
        }
        self.held = {
            "frames": torch.zeros(0, *observations.frame_shape, dtype=torch.uint8),
            "priorities": torch.zeros(0),
            "highest": torch.ones(1),
        }
        """Tensors that `Replays` copies into its own storage, and replaces with views of that storage."""
        self.new_frames: dict[int, np.ndarray] = {}
        self.changed: dict[int, bool] = {}
        """The slots changed since the last `Replays.flush`, and whether each can be sampled."""
        self._waiting: list[int] = []
        self.observed = 0

    @property
    def newest(self) -> int:
        return (self.observed - 1) % self.capacity

    def observe(self, frame: np.ndarray, stack_cleared: bool) -> None:
        depth = 1 if stack_cleared else min(self.observations.stack, self._arrays["depths"][self.newest] + 1)
        self.observed += 1
        slot = self.newest
        # In a full buffer, the new frame also overwrites the frame history of the oldest steps.
        self.changed |= {(slot + ahead) % self.capacity: False for ahead in range(self.observations.stack)}
        self.new_frames[slot], self._arrays["depths"][slot] = frame.reshape(self.observations.frame_shape).copy(), depth
        if len(self._waiting) == self._n_step:
            self._release(1, bootstrap=True)

    def act(self, action: int, reward: float, terminal: bool) -> None:
        """Record a step from the newest observation. `terminal` means that no later reward counts."""
        slot = self.newest
        self._arrays["actions"][slot], self._arrays["returns"][slot], self._arrays["discounts"][slot] = action, 0, 1
        self._waiting.append(slot)
        waiting = np.array(self._waiting)
        self._arrays["returns"][waiting] += self._arrays["discounts"][waiting] * reward
        self._arrays["discounts"][waiting] *= self._gamma
        if terminal:
            self._release(len(self._waiting), bootstrap=False)

    def truncate(self) -> None:
        """End a truncated episode at the newest observation, and bootstrap from there."""
        self._release(len(self._waiting), bootstrap=True)

    def _release(self, count: int, bootstrap: bool) -> None:
        slots, self._waiting = self._waiting[:count], self._waiting[count:]
        for slot in slots:
            self._arrays["next_slots"][slot], self.changed[slot] = self.newest, True
            self._arrays["discounts"][slot] *= bootstrap

    def rows(self, slots: np.ndarray) -> np.ndarray:
        """Return each slot's depth, action, return, discount and distance to its next stack, all exact as floats."""
        *fields, next_slots = (array[slots] for array in self._arrays.values())
        return np.array([*fields, (next_slots - slots) % self.capacity], np.float32).T

    def state(self) -> dict[str, Tensor]:
        assert not self.changed, "flush the replays first"
        filled = min(self.observed, self.capacity)
        counts = {"waiting": np.array(self._waiting, np.int64), "observed": np.array([self.observed])}
        arrays = {name: array[:filled] for name, array in self._arrays.items()} | counts
        held = {name: tensor if name == "highest" else tensor[:filled] for name, tensor in self.held.items()}
        return held | {name: torch.from_numpy(array) for name, array in arrays.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, array in self._arrays.items():
            array[: len(state[name])] = state[name].numpy()
        self.held = {name: state[name].to(tensor.dtype) for name, tensor in self.held.items()}
        self._waiting, self.observed = state["waiting"].tolist(), int(state["observed"][0])


class Sample(NamedTuple):
    """A sampled batch, with runs on the first axis. Slots are numbered across all the runs' buffers."""

    slots: Tensor
    next_slots: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    weights: Tensor


class Replays:
    """Several runs' replay buffers on the device. If the frames fit there, only `flush` needs the host."""

    def __init__(self, runs: Sequence[Replay], device: torch.device, budget: MemoryBudget) -> None:
        self._runs, self._device = runs, device
        self.capacity, self._observations = runs[0].capacity, runs[0].observations
        shape = (len(runs), self.capacity, *self._observations.frame_shape)
        frames = torch.empty(shape, dtype=torch.uint8, device=budget.device_for(math.prod(shape)))
        self.priorities, self.highest = torch.zeros(shape[:2], device=device), torch.ones(len(runs), 1, device=device)
        for number, run in enumerate(runs):
            views = {"frames": frames[number], "priorities": self.priorities[number], "highest": self.highest[number]}
            for name, saved in run.held.items():
                views[name][: len(saved)].copy_(saved)
            run.held = views
        self._frames, self.on_device = frames.flatten(0, 1), frames.device.type == device.type
        self._rows = to_device(np.concatenate([run.rows(np.arange(self.capacity)) for run in runs]), device)
        self._firsts = torch.arange(len(runs), device=device)[:, None] * self.capacity
        self._ages = torch.arange(self._observations.stack - 1, -1, -1, device=device)
        self.newest = self._firsts[:, 0].clone()
        self.flush()

    def flush(self) -> None:
        """Copy the runs' pending changes to the device. New steps get their run's highest priority so far."""
        changed, rows, framed, frames, newest = [], [], [], list[np.ndarray](), []
        for number, run in enumerate(self._runs):
            slots, first = np.array([*run.changed], np.int64), number * self.capacity
            changed.append(first + slots)
            rows.append(np.column_stack([run.rows(slots), np.array([*run.changed.values()], np.float32)]))
            framed += [first + slot for slot in run.new_frames]
            frames += run.new_frames.values()
            newest.append(first + run.newest)
            run.changed, run.new_frames = {}, {}
        places, table = np.concatenate([newest, np.array(framed, np.int64), *changed]), np.concatenate(rows)
        at_newest, at_frames, at_rows = to_device(places, self._device).split([len(newest), len(framed), len(table)])
        sent = to_device(table, self._device)
        self.newest.copy_(at_newest)
        self._rows.index_copy_(0, at_rows, sent[:, :-1])
        self.priorities.view(-1).index_copy_(0, at_rows, sent[:, -1] * self.highest.take(at_rows // self.capacity))
        if frames:
            at_frames = at_frames if self.on_device else torch.tensor(framed)
            self._frames.index_copy_(0, at_frames, to_device(np.array(frames, np.uint8), self._frames.device))

    def _moved(self, slots: Tensor, by: Tensor) -> Tensor:
        inside = slots % self.capacity
        return slots - inside + (inside + by) % self.capacity

    def stacks(self, slots: Tensor) -> Tensor:
        slots = slots.flatten()
        depths = self._rows[:, :1].index_select(0, slots).long()
        places = self._moved(slots[:, None], -torch.minimum(self._ages, depths - 1)).flatten()
        stacks = self._frames.index_select(0, places.to(self._frames.device))
        stacks = stacks if self.on_device else to_device(stacks.numpy(), self._device)
        if self._observations.padding == "black":
            stacks.flatten(1).mul_((self._ages < depths).view(-1, 1).view(torch.uint8))
        return stacks.view(len(slots), *self._observations.shape)

    def sample(self, shares: Tensor, correction: Tensor | float) -> Sample:
        """Sample the steps at the quantiles `shares` of each run's cumulative priority.

        Priorities are summed as integers. A GPU's float cumsum need not be monotonic, and could select a priority of 0.
        """
        edges = (self.priorities * (_LEVELS / self.highest)).ceil_().long().cumsum_(1)
        points = torch.minimum((shares * edges[:, -1:]).long(), edges[:, -1:] - 1)
        slots = torch.searchsorted(edges, points, right=True) + self._firsts
        priorities = self.priorities.take(slots)
        _, actions, returns, discounts, distances = self._rows[slots].unbind(2)
        weights = (priorities.amin(1, keepdim=True) / priorities) ** correction
        return Sample(slots, self._moved(slots, distances.long()), actions.long(), returns, discounts, weights)

    def prioritise(self, slots: Tensor, priorities: Tensor) -> None:
        """Set priorities. `slots` must be sorted (pass `sample` sorted `shares`). Of duplicates, the last one wins."""
        priorities = priorities.gather(1, torch.searchsorted(slots, slots, right=True) - 1)
        self.priorities.view(-1).index_copy_(0, slots.flatten(), priorities.flatten())
        torch.maximum(self.highest, priorities.amax(1, keepdim=True), out=self.highest)
