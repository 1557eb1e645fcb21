"""RL Unplugged's layout: `<Game>/run_<run>-<checkpoint>-of-<shards>`, gzipped TFRecords of one episode each."""

import struct
from pathlib import Path

import cv2
import numpy as np

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.layouts import Layout, Request, TooFewRows
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.data.tfrecord import Feature, read_examples
from atari_pb.data.transports import Transport, Unavailable
from atari_pb.progress import Progress
from atari_pb.suites.atari.games import ALL_GAMES, DQN_REPLAY_STEP_LIMIT, FRAME_SHAPE, Game
from atari_pb.suites.atari.layouts.common import check_actions, clean_rewards, warn

_FEWER_SHARDS = ("Carnival", "Gravitar", "StarGunner")
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", *FRAME_SHAPE)
_ROWS_AT_ONCE = 600


class RlUnplugged(Layout):
    caveat = "RL Unplugged's rewards may be one step early. Check with `atari-pb verify`, or add --correct-rewards."

    def main_files(self, request: Request) -> list[str]:
        """Return the shard's possible file names. The last name may be for a copy with a single shard."""
        counts = (49, 50, 1) if request.game in _FEWER_SHARDS else (50, 49, 1)
        stem = f"{request.game}/run_{request.run}-{request.checkpoint:05d}-of-"
        return [f"{stem}{count:05d}" for count in counts if count == counts[0] or request.checkpoint < count]

    def read(self, transport: Transport, request: Request) -> SliceWriter:
        refusals = []
        for name in self.main_files(request):
            try:
                with GzipStream(transport, name) as stream:
                    return read_shard(stream, ALL_GAMES[request.game], request.rows, request.checkpoint)
            except Unavailable as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def corrected(self, writer: SliceWriter, roms: Path | None) -> SliceWriter:
        from atari_pb.suites.atari.realign import realign  # imported late, so that planning loads no emulator

        return realign(writer, roms)


LAYOUT = RlUnplugged()


def read_shard(
    stream: GzipStream, game: Game, rows: int, checkpoint: int | None = None, exactly: bool = True
) -> SliceWriter:
    """Read the first `rows` transitions. Without `exactly`, a shard that has fewer is accepted."""
    writer, progress = SliceWriter(game.name), Progress("rows", rows)
    numbers: list[int] = []
    for example in read_examples(stream):
        images, actions, rewards, discounts = _steps(example, stream)
        check_actions(actions, game, stream)
        # Files in the 2021 schema have neither `episode_idx` nor `checkpoint_idx`.
        numbers += _numbers(example, "episode_idx")[:1]
        claimed = _numbers(example, "checkpoint_idx")[:1]
        if checkpoint is not None and claimed and claimed != [checkpoint]:
            warn(writer, stream, f"says that it is checkpoint {claimed[0]}")
        if numbers != sorted(numbers):
            warn(writer, stream, "has its episodes out of order, so these are not the checkpoint's first rows")

        kept = min(len(actions), rows - writer.rows)
        writer.tail_return = float(np.sign(np.nan_to_num(rewards[kept:])).sum())
        rewards = clean_rewards(rewards[:kept], writer, stream)
        last = np.arange(len(actions)) == len(actions) - 1
        terminated = bool(discounts[-1] == 0) and len(actions) != DQN_REPLAY_STEP_LIMIT
        for start in range(0, kept, _ROWS_AT_ONCE):
            part = slice(start, min(start + _ROWS_AT_ONCE, kept))
            frames = np.stack([_decode(image, stream) for image in images[part]])
            writer.add(
                Transitions(
                    frames, actions[part], rewards[part], last[part] & terminated, last[part] & (not terminated)
                )
            )
        progress.update(writer.rows)
        if writer.rows == rows:
            return writer
    if exactly or not writer.rows:
        raise TooFewRows(stream.place, writer.rows, rows)
    return writer


def _numbers(example: dict[str, Feature], name: str) -> list[int]:
    values = example.get(name)
    return values.tolist() if isinstance(values, np.ndarray) else []


def _steps(example: dict[str, Feature], stream: GzipStream) -> tuple[list[bytes], np.ndarray, np.ndarray, np.ndarray]:
    images = example.get("observations")
    if not isinstance(images, list) or not images:
        raise stream.corrupt("holds a record without observations")
    fields = []
    for name in ("actions", "clipped_rewards" if "clipped_rewards" in example else "unclipped_rewards", "discounts"):
        values = example.get(name)
        if not isinstance(values, np.ndarray) or len(values) != len(images):
            found = len(values) if isinstance(values, np.ndarray) else "no"
            raise stream.corrupt(f"holds an episode with {len(images)} observations and {found} {name}")
        fields.append(values)
    return images, fields[0], fields[1], fields[2]


def _decode(image: bytes, stream: GzipStream) -> np.ndarray:
    # Check the size in the PNG header first, so that a huge image is never allocated.
    frame = cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_UNCHANGED) if image.startswith(_PNG_START) else None
    if frame is None or frame.shape != FRAME_SHAPE or frame.dtype != np.uint8:
        raise stream.corrupt("holds an observation that is not a grey 84 x 84 PNG")
    return frame
