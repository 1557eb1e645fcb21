"""The ATC study's figures."""

import numpy as np
from matplotlib.figure import Figure

from atari_pb.analysis.figures.frames import feature_maps, heat_maps
from atari_pb.analysis.figures.game_curves import game_curves
from atari_pb.analysis.notes import study_note
from atari_pb.analysis.results import Look
from atari_pb.analysis.screens import scene
from atari_pb.analysis.source import Source
from atari_pb.study.arm import Run
from atari_pb.study.atc_study import PRETRAINED_ON, shown_in
from atari_pb.study.jobs import trained_encoder_path


def _label(figure: str, run: Run, several: bool) -> str:
    if figure != "fig13" or run.variant == "online":
        return run.method.label
    return f"{run.method.label if several else 'Pre-trained'} on {PRETRAINED_ON[run.variant]}"


def curves(source: Source, figure: str) -> Figure:
    runs = shown_in(source.study, figure)
    pretrained = {run.method.label for run in runs if run.variant != "online"}
    by_game: dict[str, dict[str, list[np.ndarray]]] = {}
    layouts: dict[str, str] = {}
    for run, record in zip(runs, source.stored.runs(runs), strict=True):
        assert record is not None, f"{run.job.path} is an input of this figure"
        by_label = by_game.setdefault(run.task.game, {})
        by_label.setdefault(_label(figure, run, len(pretrained) > 1), []).append(record.curve)
        layouts |= record.layouts
    all_frozen = all(run.method.frozen for run in runs if run.variant != "online")
    frozen = "All but plain PPO are frozen encoders. " if pretrained and all_frozen else ""
    if figure == "fig13" and len(pretrained) == 1:
        frozen += f"The objective is {next(iter(pretrained))}. "
    return game_curves(by_game, frozen + study_note(source.study, (), layouts))


def attention(features: np.ndarray) -> np.ndarray:
    """The softmax over places of the mean absolute activation, stretched to [0, 1]."""
    strength = np.abs(features).mean(0).astype(float)
    weights = np.exp(strength - strength.max())
    return (weights - weights.min()) / np.ptp(weights) if np.ptp(weights) else np.zeros_like(weights)


def attention_maps(source: Source, figure: str) -> Figure:
    study, runs = source.study, shown_in(source.study, figure)
    layouts = source.stored.layouts(run.encoder for run in runs if run.variant != "online")
    scenes = {task.game: scene(task.game, study) for task in study.tasks}
    maps: dict[Look, dict[str, np.ndarray]] = {}
    for run in runs:
        online = run.variant == "online"
        path = trained_encoder_path(run.job.path) if online else run.encoder.path
        (features,) = feature_maps(path, run.method, [scenes[run.task.game][0]])
        look = Look(run.method.label, "other" if online else run.method.data_type)
        maps.setdefault(look, {})[run.task.game] = attention(features)
    lead = "Spatial attention of the last feature map: the arms' encoders after PPO, then the frozen ones."
    screens = {game: screen for game, (_, screen) in scenes.items()}
    return heat_maps(screens, [*maps.items()], f"{lead} {study_note(study, (), layouts)}")
