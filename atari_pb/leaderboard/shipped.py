"""The results that come with the package: one file for each method, in a folder for each protocol and version."""

from collections.abc import Collection
from functools import cache, reduce
from pathlib import Path

from atari_pb.config.scale_version import fixed_protocol
from atari_pb.leaderboard.merging import EMULATOR, joined, merged
from atari_pb.leaderboard.record import Record

FOLDER = Path(__file__).parent / "baselines"
OPEN: tuple[str, int] = ("open", fixed_protocol("open")["version"])


def shipped_files(name: str, version: int | None) -> list[Path]:
    return sorted((FOLDER / f"{Path(name).name}-v{version}").glob("*.json"))


def made_here(record: Record) -> Record:
    """Return the record without the shipped baselines."""
    return record.with_runs(
        record.scores(), {name: each for name, each in record.methods.items() if each.source != "shipped"}
    )


@cache
def shipped(name: str, version: int | None) -> Record | None:
    if not (files := shipped_files(name, version)):
        return None
    record = reduce(merged, (made_here(Record.load(path)) for path in files))
    methods = {key: each.model_copy(update={"source": "shipped"}) for key, each in record.methods.items()}
    return record.model_copy(update={"methods": methods})


def among(ours: Record, board: Record, names: Collection[str]) -> Record:
    """Add the named baselines of `board` on our games and seeds. A baseline that we also ran is listed twice."""
    board = board.part(set(ours.scores()["game"]), set(ours.scores()["seed"].tolist()))
    if set(board.normalisers) != set(ours.normalisers):
        warning = "The normalisers that were measured here are not those of the shipped baselines, which are left out."
        return ours.model_copy(update={"warnings": [*ours.warnings, warning]})
    apart = {name: f"shipped:{name}" for name in names if name in ours.methods}
    methods = {
        apart.get(name, name): each.model_copy(update={"label": f"{each.label} (shipped)"}) if name in apart else each
        for name, each in board.methods.items()
        if name in names
    }
    note = "Baselines that were not run here come with the package."
    scores, made_by = board.scores().replace({"method": apart}), {EMULATOR: board.made_by.get(EMULATOR, [])}
    return joined(ours, board.with_runs(scores, methods, note=note, made_by=made_by, warnings=[]))
