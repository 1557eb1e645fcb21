"""The Matplotlib style and helpers that all figures share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.patches import Patch
from matplotlib.text import Text

from atari_pb.catalogue.methods import DATA_TYPES
from atari_pb.files import atomic_path, write_text
from atari_pb.report.drawing.latex import Typeset, definitions, label_key, latex_escape
from atari_pb.report.results import NOT_FROZEN, YOURS, PlotStyle
from atari_pb.wording import short_count

COLUMN_WIDTH, PAGE_WIDTH = 3.25, 6.75
"""The widths of a two-column paper, in inches."""
# Okabe and Ito's palette, which stays distinguishable under the common kinds of colour blindness.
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
    """Apply the report's style. Wrap saving and showing too, since Matplotlib chooses ticks and fonts at that point."""
    with mpl.rc_context(_STYLE):
        yield


def panels(rows: int, columns: int, height: float, width: float = PAGE_WIDTH, **sharing: Any) -> tuple[Figure, Any]:
    """Create a figure with a grid of axes. `height` is the height of one row, in inches."""
    figure = Figure(figsize=(width, rows * height + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def short(label: str, most: int = 30) -> str:
    """Shorten a label in the middle, since the names in a sweep differ at the end."""
    return label if len(label) <= most else f"{label[: most // 2 - 1]}…{label[-(most // 2) :]}"


def titled(style: PlotStyle, most: int = 30) -> str:
    """Return a method's name for a figure, with the symbols and parameter count that `Results.key` explains."""
    before = YOURS * style.yours
    after = NOT_FROZEN * (style.frozen is False) + (f" ({short_count(style.parameters)})" if style.parameters else "")
    plain, shown = before + short(style.label, most) + after, spelt(style.label)
    return Typeset(plain, before + shown + after if shown == getattr(style.label, "latex", None) else "")


def typeset(texts: Iterable[Text], labels: Iterable[str]) -> None:
    """Turn on math rendering for the texts that show a label's LaTeX form."""
    for text, label in zip(texts, labels, strict=True):
        if isinstance(label, Typeset) and text.get_text() == label.latex:
            text.set_parse_math(True)


def spelt(label: str) -> str:
    """Return a label's LaTeX form if Matplotlib can parse it, and otherwise the shortened plain text."""
    if isinstance(label, Typeset) and not label.latex:  # `titled` has already shortened this label
        return label
    if isinstance(label, Typeset) and "\\" not in re.sub(r"\$.*?\$", "", label.latex):
        with suppress(ValueError):
            MathTextParser("path").parse(label.latex)
            return label.latex
    return short(label)


def data_type_patches(data_types: Iterable[str]) -> list[Artist]:
    present = set(data_types)
    return [Patch(color=COLOURS[name], label=label) for name, label in DATA_TYPES.items() if name in present]


def legend(figure: Figure, handles: Sequence[Artist]) -> None:
    longest = max(len(str(handle.get_label())) for handle in handles)
    columns = max(1, min(len(handles), int(figure.get_figwidth() / (0.42 + 0.052 * longest))))
    figure.set_figheight(figure.get_figheight() + 0.15 * (-(-len(handles) // columns) - 1))
    figure.legend(handles=handles, loc="outside upper center", ncols=columns)


def add_note(figure: Figure, note: str) -> Figure:
    """Store the note as the figure's label, for the caption files. It is not drawn in the image."""
    figure.set_label(" ".join(note.split()))
    return figure


def save_caption(figure: Figure, caption: str, stem: Path) -> None:
    text = f"{caption} {figure.get_label()}"
    numberless = re.sub(r"^Figure \d+\. ", "", text)  # LaTeX numbers the figure itself
    lines = [rf"\caption{{{latex_escape(numberless)}}}", label_key("fig", stem.name)]
    write_text(Path(f"{stem}.caption.txt"), f"{text}\n")
    write_text(Path(f"{stem}.caption.tex"), "\n".join([*definitions(lines), *lines, ""]))


@styled()
def save(figure: Figure, caption: str, stem: Path) -> None:
    """Save the figure as PDF and PNG, with no date, so that the same scores give the same bytes.

    The note is also stored in both files' metadata, in case they get separated from the caption.
    """
    if layout := figure.get_layout_engine():  # lay out once, or each savefig would draw the figure twice
        layout.execute(figure)
        figure.set_layout_engine(None)
    note = str(figure.get_label())
    for kind, metadata in (("pdf", {"CreationDate": None, "Subject": note}), ("png", {"Description": note})):
        with atomic_path(Path(f"{stem}.{kind}")) as temporary:
            figure.savefig(temporary, format=kind, dpi=200, metadata=metadata)
    save_caption(figure, caption, stem)
