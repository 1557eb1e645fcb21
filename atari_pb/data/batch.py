"""A batch of windows on the device, as an objective sees it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from atari_pb.data.augmentation import Draws, augment, shift, to_device
from atari_pb.data.windows import Windows
from atari_pb.specs.protocol import Augmentation


class GameIndex:
    """Which game each row comes from, and its place among that game's rows.

    Worked out on the host, so that per-game layers can group the rows without waiting for the device.
    """

    def __init__(self, games: np.ndarray, device: torch.device) -> None:
        order = np.argsort(games, kind="stable")
        places = np.empty_like(games)
        places[order] = np.arange(len(games)) - np.searchsorted(games[order], games[order])
        self.most = int(places.max()) + 1
        """The most rows that any one game has."""
        self.ids = to_device(games, device)
        self.slots = to_device(games * self.most + places, device)


class Batch:
    """Some rows of one step's batch. Their fields are those that the objective's `Window` asks for."""

    frozen = False
    """Whether the backbone is, so that passes with and without gradients may share its features."""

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
        """The place of each row in the step's whole batch."""
        self.progress = progress
        """The share of the schedule that is done."""
        self.random = Draws(key, rows, batch_size, device)
        self._augmentation, self._stack = augmentation, windows.stack
        self._backbone, self._features = backbone, dict[tuple[int, bool], Tensor]()

    def __len__(self) -> int:
        return len(self.frames)

    def stack(self, step: int | Tensor = 0) -> Tensor:
        """The bytes of the stack at `step`, which may differ by row."""
        if isinstance(step, int):
            if not 0 <= step <= self.frames.shape[1] - self._stack:
                raise IndexError(f"the window has no stack at step {step}: add it to Window.stacks")
            return self.frames[:, step : step + self._stack].flatten(1, -3)
        rows = torch.arange(len(self), device=step.device)[:, None]
        return self.frames[rows, step[:, None] + torch.arange(self._stack, device=step.device)].flatten(1, -3)

    def view(self, step: int | Tensor = 0, draw: object = None) -> Tensor:
        """The augmented stack at `step`. Views share their augmentation if they share `draw`, by default the step."""
        return augment(self.stack(step), self._augmentation, self.random, _draw_name(step, draw))

    def shifted(self, step: int | Tensor = 0, draw: object = None) -> Tensor:
        """The same view without its intensity jitter: a target for reconstruction."""
        return shift(self.stack(step), self._augmentation.shift, self.random, _draw_name(step, draw))

    def features(self, step: int = 0) -> Tensor:
        """The backbone's map of the view at `step`. Asking again costs no second pass."""
        if (key := (step, self.frozen or torch.is_grad_enabled())) not in self._features:
            self._features[key] = self._encoded(step)
        return self._features[key]

    def _encoded(self, step: int) -> Tensor:
        return self._backbone(self.view(step))


def _draw_name(step: int | Tensor, draw: object) -> object:
    if draw is not None:
        return draw
    return step if isinstance(step, int) else "by row"
