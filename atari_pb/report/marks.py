"""Labels that tell a ranking's rows apart, and that mark the methods which were not scored like the others."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.report.drawing.latex import Typeset, latex_escape
from atari_pb.report.results import PlotStyle
from atari_pb.wording import listed, settings_text

OWN_SETTINGS, SAW_OOD = "\N{DAGGER}", "\N{DOUBLE DAGGER}"


def _extended(label: str, ending: str) -> str:
    return (
        Typeset(label + ending, label.latex + latex_escape(f"x{ending}")[1:])
        if isinstance(label, Typeset)
        else label + ending
    )


def _distinct(looks: Mapping[str, PlotStyle]) -> dict[str, str]:
    """A built-in method keeps its label. Any other that shares one gets its name too."""
    counts, labels = Counter(look.label for look in looks.values()), dict[str, str]()
    for name, look in looks.items():
        label = look.label
        if counts[label] > 1 and not (name in BUILT_IN and BUILT_IN[name].label == label):
            label = _extended(label, f" ({'yours' if name.casefold() == label.casefold() else name})")
        labels[name] = _extended(label, f" ({name})") if label in labels.values() else label
    return labels


def marked(looks: Mapping[str, PlotStyle], scores: pd.DataFrame) -> dict[str, PlotStyle]:
    """The methods as they are shown beside these scores."""
    ood = scores[scores["distribution"].str.endswith("ood") & (scores["variant"] == "main")]
    seen = {
        name: list(runs["game"].unique()) for name, runs in ood[ood["seen_in_pretraining"].eq(True)].groupby("method")
    }
    shown = {}
    for name, label in _distinct(looks).items():
        remarks = {}
        if own := looks[name].own:
            remarks[OWN_SETTINGS] = f"scored with settings that the others do not share ({settings_text(own)})"
        if games := seen.get(name):
            remarks[SAW_OOD] = f"pre-trained on {listed(games)}, so its OOD scores include games that it has seen"
        shown[name] = replace(looks[name], label=_extended(label, "".join(remarks)), remarks=remarks)
    return shown
