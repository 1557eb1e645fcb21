"""A batch of windows on the device, as an objective sees it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from atari_pb.data.augmentation import Draws, augment, shift, to_device
from atari_pb.data.windows import Windows
from atari_pb.specs.protocol import Augmentation


class GameIndex:
    """Each sample's game, and its position among that game's samples.

    Both are computed on the host, so that per-game layers can group samples without waiting for the device.
    """

    def __init__(self, games: np.ndarray, device: torch.device) -> None:
        order = np.argsort(games, kind="stable")
        places = np.empty_like(games)
        places[order] = np.arange(len(games)) - np.searchsorted(games[order], games[order])
        self.most = int(places.max()) + 1
        """The largest number of samples from one game."""
        self.ids = to_device(games, device)
        self.slots = to_device(games * self.most + places, device)


class Batch:
    """All or part of one step's batch, with the fields that the objective's `Window` asks for."""

    frozen = False
    """Whether the backbone is frozen. If so, passes with and without gradients share their features."""

    def __init__(
        self,
        windows: Windows,
        augmentation: Augmentation,
        *,
        key: tuple[object, ...],
        rows: range,
        batch_size: int,
        progress: float,
        device: torch.device,
        backbone: Callable[[Tensor], Tensor],
    ) -> None:
        self.games = GameIndex(windows.games, device)
        self.frames = to_device(windows.frames, device)
        self.actions = to_device(windows.actions, device)
        self.rewards = to_device(windows.rewards, device)
        self.returns_to_go = to_device(windows.returns_to_go, device)
        self.n_step_return = to_device(windows.n_step_return, device)
        self.discount = to_device(windows.discount, device)
        self.rows = torch.arange(rows.start, rows.stop, device=device)
        """Each sample's index in the step's whole batch."""
        self.progress = progress
        """The fraction of the training schedule that is done."""
        self.random = Draws(key, rows, batch_size, device)
        self._augmentation, self._stack = augmentation, windows.stack
        self._backbone, self._features = backbone, dict[tuple[int, bool], Tensor]()

    def __len__(self) -> int:
        return len(self.frames)

    def stack(self, step: int | Tensor = 0) -> Tensor:
        """Return the unaugmented uint8 stack at `step`. A tensor gives each sample its own step."""
        if isinstance(step, int):
            if not 0 <= step <= self.frames.shape[1] - self._stack:
                raise IndexError(f"the window has no stack at step {step}: add it to Window.stacks")
            return self.frames[:, step : step + self._stack].flatten(1, -3)
        rows = torch.arange(len(self), device=step.device)[:, None]
        return self.frames[rows, step[:, None] + torch.arange(self._stack, device=step.device)].flatten(1, -3)

    def view(self, step: int | Tensor = 0, draw: object = None) -> Tensor:
        """Return the augmented stack at `step`. Views with the same `draw` (default: `step`) are augmented alike."""
        return augment(self.stack(step), self._augmentation, self.random, _draw_name(step, draw))

    def shifted(self, step: int | Tensor = 0, draw: object = None) -> Tensor:
        """Return `view(step, draw)` without its intensity jitter, as a target for reconstruction."""
        return shift(self.stack(step), self._augmentation.shift, self.random, _draw_name(step, draw))

    def features(self, step: int = 0) -> Tensor:
        """Return the backbone's feature map of `view(step)`. The result is cached."""
        if (key := (step, self.frozen or torch.is_grad_enabled())) not in self._features:
            self._features[key] = self._encoded(step)
        return self._features[key]

    def _encoded(self, step: int) -> Tensor:
        return self._backbone(self.view(step))


def _draw_name(step: int | Tensor, draw: object) -> object:
    if draw is not None:
        return draw
    return step if isinstance(step, int) else "by row"
