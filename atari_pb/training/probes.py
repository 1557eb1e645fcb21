"""Linear probes and feature diagnostics for a frozen backbone: a quick assessment that needs no rollouts."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import Window, Windows, WindowSampler
from atari_pb.errors import UserError
from atari_pb.models.torch_seed import seed_torch
from atari_pb.seeding import stream
from atari_pb.specs.sizes import DIAGNOSED_STACKS
from atari_pb.specs.task import Discrete
from atari_pb.suites import TASKS
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import FrozenEncoder
from atari_pb.training.monitor import MOST_RANKED, effective_rank

REWARD_HORIZON = 4
_PENALTIES = (1e-3, 1e-1, 10.0)
_DIAGNOSED_FEATURES = 2**15


def ridge_predictions(features: Tensor, targets: Tensor, trained: int) -> Tensor:
    """Fit ridge regression on the first `trained` samples, and predict the remaining samples.

    The solver uses the kernel form, since there are far more features than samples. The penalty is chosen on the last
    fifth of the training samples.
    """
    centred = features - features[:trained].mean(0)
    kernel, targets = (centred @ centred.T).cpu().double(), targets.double()
    scale = kernel.diagonal()[:trained].mean().clamp(min=1e-12)

    def predict(rows: int, penalty: float, stop: int) -> Tensor:
        mean = targets[:rows].mean(0)
        weights = torch.linalg.solve(kernel[:rows, :rows] + penalty * scale * torch.eye(rows), targets[:rows] - mean)
        return kernel[rows:stop, :rows] @ weights + mean

    inner = trained * 4 // 5
    errors = [(predict(inner, penalty, trained) - targets[inner:trained]).square().sum() for penalty in _PENALTIES]
    return predict(trained, _PENALTIES[int(np.argmin(errors))], len(features))


def area_under_curve(scores: np.ndarray, labels: np.ndarray) -> float | None:
    """The ROC AUC: the probability that a positive sample scores above a negative one."""
    if labels.all() or not labels.any():
        return None
    return float((np.sign(scores[labels][:, None] - scores[~labels]).mean() + 1) / 2)


def _spread(sampler: WindowSampler, most: int) -> Windows:
    return sampler.gather(np.linspace(0, len(sampler) - 1, min(most, len(sampler))).astype(np.int64))


def _features(encoder: FrozenEncoder, windows: Windows) -> Iterator[Tensor]:
    stacks = windows.frames.reshape(len(windows.frames), -1, *windows.frames.shape[-2:])
    return (encoder.of_stacks(stacks[at : at + 128]).flatten(1).float() for at in range(0, len(stacks), 128))


def feature_diagnostics(backbone: nn.Module, slices: Sequence[Slice], hardware: Hardware) -> dict[str, float]:
    """Return the features' effective rank in one game, and their variance across frames over their mean square."""
    windows = _spread(WindowSampler(slices, Window(), TASKS[slices[0].game]), DIAGNOSED_STACKS)
    seed_torch("diagnostics")  # for a user's encoder that samples
    parts = (part.cpu() for part in _features(FrozenEncoder(backbone, hardware), windows))
    # Subsample a large feature map, which would otherwise take gigabytes.
    features = torch.cat(
        [part[:, stream("features").permutation(part.shape[1])[:_DIAGNOSED_FEATURES]] for part in parts]
    )
    if not (total := features.square().mean()).isfinite():  # evaluation reports non-finite features
        return {}
    share = float(features.var(0, correction=0).mean() / total) if total else 0.0
    # Rounded, so that a run's file does not depend on the number of threads.
    return {"effective_rank": round(effective_rank(features), 1), "varying_share": float(f"{share:.3g}")}


@torch.no_grad()
def probe(backbone: nn.Module, slices: Sequence[Slice], rows: int, hardware: Hardware) -> dict[str, float | None]:
    """Fit linear probes for actions and rewards. The last fifth is held out, as a random split would leak frames."""
    task = TASKS[slices[0].game]
    if not isinstance(task.actions, Discrete):
        raise UserError(f"A probe predicts discrete actions, and those of {task.name} are continuous.")
    sampler = WindowSampler(slices, Window(actions=1, rewards=REWARD_HORIZON), task)
    if len(sampler) < 20:
        raise UserError(f"{slices[0].game} has too few demonstrations for a probe. Raise offline_bc.rows.")
    windows, encoder = _spread(sampler, rows), FrozenEncoder(backbone, hardware)
    features = torch.cat(list(_features(encoder, windows)))
    if fault := encoder.fault("a probe"):
        raise fault
    trained = len(features) * 4 // 5
    actions, rewarded = windows.actions[:, 0], (windows.rewards != 0).any(1)
    for_actions = ridge_predictions(features, torch.eye(task.actions.most)[actions], trained)
    for_rewards = ridge_predictions(features, torch.from_numpy(rewarded)[:, None], trained)
    return {
        "action_accuracy": float((for_actions.argmax(1).numpy() == actions[trained:]).mean()),
        "action_trivial": float((np.bincount(actions[:trained]).argmax() == actions[trained:]).mean()),
        "reward_auc": area_under_curve(for_rewards[:, 0].numpy(), rewarded[trained:]),
        "reward_trivial": 0.5,
        "effective_rank": effective_rank(features[:: -(-len(features) // MOST_RANKED)]),
    }
