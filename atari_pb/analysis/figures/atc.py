"""The ATC study's figures."""

import numpy as np
from matplotlib.figure import Figure

from atari_pb.analysis.figures.frames import feature_maps, heat_maps
from atari_pb.analysis.figures.game_curves import game_curves
from atari_pb.analysis.notes import study_note
from atari_pb.analysis.results import Look
from atari_pb.analysis.screens import scene
from atari_pb.analysis.source import Source
from atari_pb.study.comparisons import ONLINE, shown_in
from atari_pb.study.jobs import trained_encoder_path


def curves(source: Source, figure: str) -> Figure:
    shown, runs = source.study.shown[figure], shown_in(source.study, figure)
    by_game: dict[str, dict[str, list[np.ndarray]]] = {}
    layouts: dict[str, str] = {}
    for (label, _), run, record in zip(shown, runs, source.stored.runs(runs), strict=True):
        assert record is not None, f"{run.job.path} is an input of this figure"
        by_game.setdefault(run.task.game, {}).setdefault(label, []).append(record.curve)
        layouts |= record.layouts
    offline = [run for run in runs if run.variant != ONLINE]
    beside = "".join({f", but for {run.method.label}'s" for run in runs if run.variant == ONLINE})
    frozen = f"The encoders are frozen{beside}. " if offline and all(run.method.frozen for run in offline) else ""
    evaluated = getattr(dict(runs[0].job.spec)["training"], "evaluation_episodes", 0)
    note = frozen + study_note(source.study, (), layouts)
    return game_curves(by_game, note, "Score of the mean action" if evaluated else "Training score")


def attention(features: np.ndarray) -> np.ndarray:
    """The softmax over places of the mean absolute activation, stretched to [0, 1]."""
    strength = np.abs(features).mean(0).astype(float)
    weights = np.exp(strength - strength.max())
    return (weights - weights.min()) / np.ptp(weights) if np.ptp(weights) else np.zeros_like(weights)


def attention_maps(source: Source, figure: str, scenes: int = 1) -> Figure:
    study, runs = source.study, shown_in(source.study, figure)
    layouts = source.stored.layouts(run.encoder for run in runs if run.variant != ONLINE)
    seen = {
        game: {game + f"\nscene {number + 1}" * (scenes > 1): scene(game, study, number) for number in range(scenes)}
        for game in dict.fromkeys(run.task.game for run in runs)
    }
    maps: dict[Look, dict[str, np.ndarray]] = {}
    for run in runs:
        online, own = run.variant == ONLINE, seen[run.task.game]
        path = trained_encoder_path(run.job.path) if online else run.encoder.path
        features = feature_maps(path, run.method, [stack for stack, _ in own.values()])
        look = Look(run.method.label, "other" if online else run.method.data_type)
        maps.setdefault(look, {}).update(zip(own, map(attention, features), strict=True))
    lead = "Spatial attention of the last feature map: the arms' encoders after PPO, then the frozen ones."
    screens = {title: screen for own in seen.values() for title, (_, screen) in own.items()}
    return heat_maps(screens, [*maps.items()], f"{lead} {study_note(study, (), layouts)}")
