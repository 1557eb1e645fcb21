"""The ATC study's tables and figures."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from atari_pb.analysis.collect import collect, stored
from atari_pb.analysis.notes import data_note
from atari_pb.analysis.results import Look, Results
from atari_pb.files import read_tensor_header
from atari_pb.study.arm import Run
from atari_pb.study.atc_study import PRETRAINED_ON, AtcStudy
from atari_pb.study.departures import atc_departures
from atari_pb.study.jobs import trained_encoder_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _note(study: AtcStudy, normalised: bool = False) -> str:
    layouts: dict[str, str] = {}
    for encoder in {run.job.inputs["encoder"][0] for run in study.runs}:
        layouts |= read_tensor_header(encoder.path).get("layouts", {}) if encoder.path.exists() else {}
    changed = sorted({".".join(key.split(".")[:2]) for key in atc_departures(study.given)})
    shown = changed if len(changed) <= 6 else sorted({key.split(".")[0] for key in changed})
    departs = f"Departs from the ATC study in: {', '.join(shown)}." if shown else "The protocol is the ATC study's."
    return f"{data_note(study, study.tasks, layouts, normalised)} {departs}"


def atc_results(study: AtcStudy) -> Results:
    results = collect(study, study.runs)
    seen = [run.variant != "held_out" if run.method.objective else None for run in study.runs]
    scores = results.scores.assign(seen_in_pretraining=np.array(seen, object))
    return replace(results, scores=scores, note=_note(study, normalised=True))


def _label(figure: str, run: Run, several: bool) -> str:
    if figure != "fig13" or run.variant == "online":
        return run.method.label
    return f"{run.method.label if several else 'Pre-trained'} on {PRETRAINED_ON[run.variant]}"


def atc_figure(name: str, study: AtcStudy) -> "Figure":
    from atari_pb.analysis.figures.game_curves import game_curves

    runs = study.shown_in(name)
    if name == "attention":
        return _attention_figure(study, runs)
    pretrained = {run.method.label for run in runs if run.variant != "online"}
    curves: dict[str, dict[str, list[list[list[float]]]]] = {}
    for run in runs:
        record = stored(run.job)
        assert record is not None, f"{run.job.path} is an input of this figure"
        by_label = curves.setdefault(run.task.game, {})
        by_label.setdefault(_label(name, run, len(pretrained) > 1), []).append(record["curve"])
    all_frozen = all(run.method.frozen for run in runs if run.variant != "online")
    frozen = "All but plain PPO are frozen encoders. " if pretrained and all_frozen else ""
    if name == "fig13" and len(pretrained) == 1:
        frozen += f"The objective is {next(iter(pretrained))}. "
    return game_curves(curves, frozen + _note(study))


def attention(features: np.ndarray) -> np.ndarray:
    """The softmax over places of the mean absolute activation, stretched to [0, 1]."""
    strength = np.abs(features).mean(0).astype(float)
    weights = np.exp(strength - strength.max())
    return (weights - weights.min()) / np.ptp(weights) if np.ptp(weights) else np.zeros_like(weights)


def _attention_figure(study: AtcStudy, runs: list[Run]) -> "Figure":
    import torch

    from atari_pb.analysis.eigencam import game_scene
    from atari_pb.analysis.figures.frames import heat_maps
    from atari_pb.models.encoder_file import load_encoder

    scenes = {task.game: game_scene(task.game, study.settings.emulator.preset, study.site.roms) for task in study.tasks}
    maps: dict[Look, dict[str, np.ndarray]] = {}
    for run in runs:
        online = run.variant == "online"
        path = trained_encoder_path(run.job.path) if online else run.job.inputs["encoder"][0].path
        with torch.no_grad():
            features = load_encoder(path, run.method.file)(torch.from_numpy(scenes[run.task.game][0])[None] / 255)
        look = Look(run.method.label, "other" if online else run.method.data_type)
        maps.setdefault(look, {})[run.task.game] = attention(features[0].numpy())
    lead = "Spatial attention of the last feature map: the arms' encoders after PPO, then the frozen ones."
    return heat_maps({game: screen for game, (_, screen) in scenes.items()}, [*maps.items()], f"{lead} {_note(study)}")
