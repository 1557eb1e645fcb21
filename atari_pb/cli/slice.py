"""`atari-pb slice`: save the first transitions of one data checkpoint as a slice file."""

from argparse import Namespace

from atari_pb.data.layouts import layout_named, read_rows
from atari_pb.data.transports import open_transport
from atari_pb.errors import UserError
from atari_pb.progress import log
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.suites import find_task

_LAST_CHECKPOINTS = (50, 49, 48)


def main(options: Namespace) -> None:
    if options.rows < 1:
        raise UserError(f"--rows must be at least 1, not {options.rows}.")
    if options.checkpoint != "last" and not options.checkpoint.isdecimal():
        raise UserError(f"--checkpoint must be a number from 0 on, or `last`, not '{options.checkpoint}'.")
    if options.out.is_dir():
        raise UserError(f"--out must name a file, and {options.out} is a folder.")
    checkpoints = _LAST_CHECKPOINTS if options.checkpoint == "last" else (int(options.checkpoint),)
    spec = DownloadSpec(game=find_task(options.game).name, run=options.run, checkpoints=checkpoints, rows=options.rows)
    transport = open_transport(options.source)
    writer = read_rows(options.layout, transport, spec)
    writer.origin["source"] = transport.describe("").rstrip("/")
    if options.correct_rewards:
        from atari_pb.suites.atari.realign import realign

        writer = realign(writer, options.roms)
    elif caveat := layout_named(options.layout).caveat:
        log(caveat)
    writer.save(options.out, settings=spec.model_dump(mode="json"))
    replaced = f"; {count} NaN rewards became 0" if (count := writer.origin.get("nan_rewards")) else ""
    print(f"{options.out}: {writer.rows:,} transitions of checkpoint {writer.origin['checkpoint']}{replaced}")
