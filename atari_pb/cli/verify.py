"""`atari-pb verify`: replay stored episodes in the emulator, and compare frames and rewards."""

import re
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.slice_file import Slice, open_slice
from atari_pb.data.transports import Folder
from atari_pb.errors import UserError
from atari_pb.suites.atari.games import REDRAWN_GAMES, Game, find_game
from atari_pb.suites.atari.layouts.rl_unplugged import read_shard
from atari_pb.suites.atari.verify import verify


def _game_in(path: Path) -> Game:
    for word in (path.resolve().parent.name, *re.split(r"[-.]", path.name)):
        with suppress(UserError):
            return find_game(word)
    raise UserError(f"The path of {path} does not name its game. Add --game.")


def _open(options: Namespace) -> Slice:
    path = options.file
    with path.open("rb") as file:
        start = file.read(9)
    if not start.startswith(b"\x1f\x8b") or start.endswith(b"{"):
        return open_slice(path)
    with GzipStream(Folder(path.parent), path.name) as stream:
        game = find_game(options.game) if options.game else _game_in(path)
        return read_shard(stream, game, options.steps, exactly=False).opened()


def main(options: Namespace) -> None:
    if options.steps < 1:
        raise UserError(f"--steps must be at least 1, not {options.steps}.")
    piece = _open(options)
    verdict = verify(piece, options.roms, options.steps)
    print(f"{piece.game}: {len(piece):,} transitions in {len(piece.episodes())} episodes or parts of one")
    print(f"frames: {verdict.describe_frames()}")
    print(f"rewards: {verdict.describe_rewards()}")
    if not verdict.frames_match:
        if piece.game in REDRAWN_GAMES and not options.roms:
            print(f"DQN Replay was made with an older ROM of {piece.game}. Give its folder with --roms.")
        sys.exit(1)
