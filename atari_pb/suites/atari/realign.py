"""Correcting the timing of RL Unplugged's rewards, where the emulator proves it wrong."""

from pathlib import Path

import numpy as np

from atari_pb.data.slice_file import Slice, SliceWriter
from atari_pb.progress import log
from atari_pb.suites.atari.verify import verify


def realign(writer: SliceWriter, roms: Path | None = None) -> SliceWriter:
    piece = writer.opened()
    verdict = verify(piece, roms, enough_rewards=5)
    report = f"frames {verdict.describe_frames()}; rewards {verdict.describe_rewards()}"
    if verdict.early_by is None:
        log(f"warning: {report}. They are left as stored.")
    else:
        log(report + (". Correcting them." if verdict.early_by else "."))
    if verdict.early_by:
        writer = _moved(piece, verdict.early_by)
    writer.origin["rewards"] = {None: "unproven", 0: "aligned"}.get(verdict.early_by, "corrected")
    return writer


def _moved(piece: Slice, early_by: int) -> SliceWriter:
    """Shift rewards within each episode. A reward that moves past the slice's end is added to `tail_return`."""
    rewards = np.zeros(len(piece) + 1, np.float32)
    for rows in piece.episodes():
        unfinished = not (piece.terminals[rows[-1]] or piece.truncations[rows[-1]])
        places = np.clip(np.array(rows) + early_by, rows.start, rows[-1] + unfinished)
        np.add.at(rewards, places, piece.rewards[rows.start : rows.stop])
    writer = piece.first_rows(len(piece), rewards[:-1])
    if writer.tail_return is not None:
        writer.tail_return += float(np.sign(rewards[-1]))
    return writer
