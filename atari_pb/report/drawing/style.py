"""The one style of all figures."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from atari_pb.catalogue.methods import DATA_TYPES
from atari_pb.files import atomic_path

PAGE_WIDTH = 7.2
# Okabe and Ito's palette, which holds under the common kinds of colour blindness.
COLOURS = {
    "none": "#8C8C8C",
    "image": "#E69F00",
    "video": "#009E73",
    "demonstration": "#0072B2",
    "trajectory": "#CC79A7",
    "other": "#D55E00",
}
_STYLE: dict[Any, object] = {
    "font.family": "DejaVu Sans",
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.color": "#E4E4E4",
    "grid.linewidth": 0.5,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.0,
    "pdf.fonttype": 42,  # embedded TrueType, as publishers ask
    "text.parse_math": False,  # a user's label is text
}


@contextmanager
def styled() -> Iterator[None]:
    """The report's style. It goes around drawing and around saving or showing: ticks and fonts are chosen late."""
    with mpl.rc_context(_STYLE):
        yield


def panels(rows: int, columns: int, height: float, width: float = PAGE_WIDTH, **sharing: Any) -> tuple[Figure, Any]:
    """`height` is that of one row, in inches."""
    figure = Figure(figsize=(width, rows * height + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def short(label: str, most: int = 30) -> str:
    """Cut in the middle: the names of a sweep differ at their end."""
    return label if len(label) <= most else f"{label[: most // 2 - 1]}…{label[-(most // 2) :]}"


def data_type_patches(data_types: Iterable[str]) -> list[Artist]:
    present = set(data_types)
    return [Patch(color=COLOURS[name], label=label) for name, label in DATA_TYPES.items() if name in present]


def legend(figure: Figure, handles: Sequence[Artist]) -> None:
    longest = max(len(str(handle.get_label())) for handle in handles)
    columns = max(1, min(len(handles), int(figure.get_figwidth() / (0.42 + 0.052 * longest))))
    figure.set_figheight(figure.get_figheight() + 0.15 * (-(-len(handles) // columns) - 1))
    figure.legend(handles=handles, loc="outside upper center", ncols=columns)


def add_note(figure: Figure, note: str) -> Figure:
    lines = textwrap.wrap(" ".join(note.split()), int(figure.get_figwidth() * 21.5))
    figure.set_figheight(figure.get_figheight() + 0.1 * len(lines))
    figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=5.5, color="#444444")
    return figure


@styled()
def save(figure: Figure, stem: Path) -> None:
    """Save the figure as PDF and PNG, with no date, so that the same scores give the same bytes."""
    if layout := figure.get_layout_engine():  # or each saving would first draw the figure once more
        layout.execute(figure)
        figure.set_layout_engine(None)
    for kind, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        with atomic_path(Path(f"{stem}.{kind}")) as temporary:
            figure.savefig(temporary, format=kind, dpi=200, metadata=metadata)
