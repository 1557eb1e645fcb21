"""Making method labels unique, and marking the methods that were evaluated under different conditions."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from atari_pb.catalogue.methods import BEYOND_THE_PAPERS, BUILT_IN
from atari_pb.report.drawing.latex import Typeset, latex_escape
from atari_pb.report.results import PlotStyle
from atari_pb.wording import listed, settings_text

OWN_SETTINGS, SAW_OOD, LARGE, NEW = "\N{DAGGER}", "\N{DOUBLE DAGGER}", "\N{PILCROW SIGN}", "#"


def _extended(label: str, ending: str) -> str:
    if isinstance(label, Typeset):  # the "x" keeps `latex_escape` from stripping a leading space
        return Typeset(label + ending, label.latex + latex_escape(f"x{ending}")[1:])
    return label + ending


def _distinct(styles: Mapping[str, PlotStyle]) -> dict[str, str]:
    """Make labels unique by appending the method's name. Built-in methods keep their labels."""
    counts, labels = Counter(style.label for style in styles.values()), dict[str, str]()
    for name, style in styles.items():
        label = style.label
        if counts[label] > 1 and not (name in BUILT_IN and BUILT_IN[name].label == label):
            label = _extended(label, f" ({'yours' if name.casefold() == label.casefold() else name})")
        labels[name] = _extended(label, f" ({name})") if label in labels.values() else label
    return labels


def marked(styles: Mapping[str, PlotStyle], scores: pd.DataFrame) -> dict[str, PlotStyle]:
    """Return the styles with unique labels, and with a footnote mark for each way in which a method stands apart."""
    ood = scores[scores["distribution"].str.endswith("ood") & (scores["variant"] == "main")]
    seen = {
        name: list(runs["game"].unique()) for name, runs in ood[ood["seen_in_pretraining"].eq(True)].groupby("method")
    }
    shown = {}
    for name, label in _distinct(styles).items():
        remarks = {}
        if own := styles[name].own:
            remarks[OWN_SETTINGS] = f"scored with settings that the others do not share ({settings_text(own)})"
        if games := seen.get(name):
            remarks[SAW_OOD] = f"pre-trained on {listed(games)}, so its OOD scores include games that it has seen"
        if styles[name].large:
            remarks[LARGE] = "over ten times as large as the protocol's backbone, and ranked apart"
        if name in BEYOND_THE_PAPERS and styles[name].label == BUILT_IN[name].label:
            remarks[NEW] = "not in the paper"
        shown[name] = replace(styles[name], label=_extended(label, "".join(remarks)), remarks=remarks)
    return shown
