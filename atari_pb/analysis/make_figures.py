"""Drawing any figure by its name."""

from functools import partial

from matplotlib.figure import Figure

from atari_pb.analysis.beside_paper import beside_paper
from atari_pb.analysis.collect import collect, stored
from atari_pb.analysis.figures import bars, distributions, frames
from atari_pb.analysis.notes import study_note
from atari_pb.analysis.results import Look, Results
from atari_pb.analysis.tables.scores import variant_label
from atari_pb.files import read_tensor_header
from atari_pb.study.outputs import EIGENCAM_FIGURES, Selection
from atari_pb.study.reports import Reports

_DRAWERS = {
    "fig2": bars.by_data_type,
    "fig4": bars.by_method,
    "fig9": bars.by_method,
    "fig10": bars.by_object_size,
    "profiles": distributions.profiles,
    "improvement": distributions.improvements,
    "beside_paper": lambda results: bars.by_method(beside_paper(results)),
}


def score_figure(name: str, results: Results, selection: Selection) -> Figure:
    """`results` hold the selection's cells alone."""
    if name in _DRAWERS:
        return _DRAWERS[name](results)
    assert selection.variants is not None
    return bars.by_variant(results, selection.variants, partial(variant_label, results, selection.variants))


def study_figure(name: str, reports: Reports) -> Figure:
    study = reports.study
    if name in EIGENCAM_FIGURES:
        return _eigencam_figure(name, reports)
    if name == "contact_sheet":
        return frames.contact_sheet({game: job.path for game, job in reports.samples.items()}, study_note(study))
    selection = reports.figure_selections[name]
    runs = reports.runs(selection)
    results = collect(study, runs)
    if name == "curves":
        records = zip(results.scores["file"], (stored(run.job) for run in runs), strict=True)
        return distributions.curves(results, {file: record["curve"] for file, record in records if record})
    return score_figure(name, results, selection)


def _eigencam_figure(name: str, reports: Reports) -> Figure:
    import torch

    from atari_pb.analysis.eigencam import eigencam, game_scene
    from atari_pb.models.encoder_file import load_encoder

    study = reports.study
    scenes = {
        game: game_scene(game, study.settings.emulator.preset, study.site.roms) for game in EIGENCAM_FIGURES[name]
    }
    images = torch.stack([torch.from_numpy(stack) for stack, _ in scenes.values()]) / 255
    maps, layouts = [], dict[str, str]()
    for method, job in reports.eigencam_encoders(name):
        with torch.no_grad():
            features = load_encoder(job.path, method.file)(images).numpy()
        maps.append((Look(method.label, method.data_type), dict(zip(scenes, map(eigencam, features), strict=True))))
        layouts |= read_tensor_header(job.path).get("layouts", {})
    screens = {game: screen for game, (_, screen) in scenes.items()}
    return frames.heat_maps(screens, list(maps), study_note(study, (), layouts))
