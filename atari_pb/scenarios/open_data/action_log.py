"""The action log: an emulator seed, the actions taken after seeding, and hashes of the resulting transitions."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.errors import UserError
from atari_pb.files import Header, check_stamp, package_versions, sealed, stamp, write_bytes
from atari_pb.progress import Progress
from atari_pb.scenarios.evaluator import Episode
from atari_pb.scenarios.open_data import SHIPPED, LogSpec
from atari_pb.seeding import derive_seed
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.task import TaskSpec
from atari_pb.suites import TASKS, make_env, suite_of
from atari_pb.suites.base import Env

FORMAT = ("action log", 2)
HASHED_ROWS = 500
"""The number of transitions that one hash covers."""
Act = Callable[[Env, bool], int]
"""A function that chooses an action, given the environment and whether this is an episode's first step."""


class _Row(NamedTuple):
    frame: np.ndarray
    action: int
    points: int
    terminated: bool
    truncated: bool


def _play(emulator: EmulatorSpec, seed: int, act: Act, roms: Path | None, portable: bool = True) -> Iterator[_Row]:
    """Yield the transitions of consecutive episodes on one emulator."""
    env, observations = make_env(emulator, roms), TASKS[emulator.game].observations
    env.set_wrapper_attr("portable", portable)
    (stack, _), first = env.reset(seed=seed), True
    while True:
        frame, action = observations.newest_frames(stack), act(env, first)
        stack, reward, terminated, truncated, _ = env.step(action)
        yield _Row(frame, action, int(float(reward)), terminated, truncated)
        if first := terminated or truncated:
            stack, _ = env.reset()


def _block(rows: Sequence[_Row], task: TaskSpec) -> tuple[Transitions, str]:
    """Return the transitions and their hash. The hash includes actions, since an ignored action changes no frame."""
    frames, actions, points, terminals, truncations = map(np.array, zip(*rows, strict=True))
    digest = hashlib.sha256(frames.data)
    digest.update(json.dumps([row[1:] for row in rows]).encode())
    return Transitions(frames, actions, task.learnt_rewards(points), terminals, truncations), digest.hexdigest()[:16]


@dataclass(frozen=True)
class ActionLog:
    """A demonstrator's actions, logged past `settings.rows` to the episode's end, so that every score is complete."""

    settings: LogSpec
    rom_sha256: str
    seed: int
    actions: list[int]
    points: list[int]
    lengths: list[int]
    """The lengths of the episodes."""
    hashes: list[str]
    versions: dict[str, str]

    def save(self, path: Path) -> None:
        write_packed(path, FORMAT, vars(self) | {"settings": self.settings.model_dump(mode="json")})

    def episodes(self, max_steps: int) -> list[Episode]:
        """Return the episodes, truncated at `max_steps`. Every episode has the log's seed."""
        episodes = []
        for end, length in zip(accumulate(self.lengths), self.lengths, strict=True):
            kept = slice(end - length, end - max(0, length - max_steps))
            truncated = length > max_steps or length == self.settings.emulator.max_steps
            episodes.append(Episode(self.seed, float(sum(self.points[kept])), truncated, self.actions[kept]))
        return episodes

    def replay(self, rows: int, roms: Path | None = None) -> SliceWriter:
        """Regenerate the first `rows` transitions, and check them against the log's hashes."""
        try:
            return self._replay(rows, roms, portable=True)
        except UserError:
            with suppress(UserError):  # retry with native rounding, which earlier releases used for logs on ARM
                return self._replay(rows, roms, portable=False)
            raise

    def _replay(self, rows: int, roms: Path | None, portable: bool) -> SliceWriter:
        spec, task, actions = self.settings, TASKS[self.settings.emulator.game], iter(self.actions)
        engine = self.check_rom(roms)
        played = _play(spec.emulator, self.seed, lambda *_: next(actions), roms, portable)
        writer, progress = SliceWriter(task.name), Progress("rows", rows)
        writer.origin = {"kind": "open", "checkpoint": spec.checkpoint, **engine}
        for start, expected in zip(range(0, rows, HASHED_ROWS), self.hashes, strict=False):
            stop = min(start + HASHED_ROWS, spec.rows)
            block, found = _block(list(islice(played, stop - start)), task)
            if found != expected:
                raise self.mismatch(f"transitions {start:,} to {stop - 1:,} differ from those that were logged")
            writer.add(Transitions(*(field[: rows - start] for field in vars(block).values())))
            progress.update(writer.rows)
        end = next(end for end in accumulate(self.lengths) if end >= rows)
        writer.tail_return = float(task.learnt_rewards(np.array(self.points[rows:end])).sum())
        return writer

    def check_rom(self, roms: Path | None) -> dict[str, str]:
        """Raise an error unless the log was recorded with this ROM, and return the emulator's provenance."""
        game = self.settings.emulator.game
        if (engine := suite_of(game).provenance(game, roms))["rom_sha256"] != self.rom_sha256:
            raise self.mismatch("this ROM is not the one that it was recorded with")
        return engine

    def mismatch(self, what: str) -> UserError:
        then, now = self.versions.get("ale-py"), package_versions().get("ale-py")
        return UserError(
            f"The log of {self.settings.emulator.game} does not replay: {what}, so no data was made. "
            + (
                f"It was recorded with ale-py {then}, and this is {now}: pip install ale-py=={then}"
                if then != now
                else f"Both use ale-py {now}. If an earlier release made the log on ARM, it replays only there: "
                "delete it to have it made again. Otherwise the log or the emulator has been altered."
            )
        )


def log_actions(spec: LogSpec, act: Act, roms: Path | None = None) -> ActionLog:
    task = TASKS[spec.emulator.game]
    seed = derive_seed("open", task.name, spec.emulator.mode, spec.run, spec.checkpoint)
    played, progress = _play(spec.emulator, seed, act, roms), Progress("rows", spec.rows)
    steps: list[tuple[Any, ...]] = []
    hashes = []
    while len(steps) < spec.rows:
        rows = list(islice(played, min(HASHED_ROWS, spec.rows - len(steps))))
        hashes.append(_block(rows, task)[1])
        steps += [row[1:] for row in rows]
        progress.update(len(steps))
    while not any(steps[-1][2:]):
        steps.append(next(played)[1:])
    actions, points, terminals, truncations = map(list, zip(*steps, strict=True))
    lengths = np.diff(np.flatnonzero(np.logical_or(terminals, truncations)), prepend=-1).tolist()
    rom = suite_of(task.name).provenance(task.name, roms)["rom_sha256"]
    return ActionLog(spec, rom, seed, actions, points, lengths, hashes, package_versions())


def write_packed(path: Path, kind: tuple[str, int], content: Header) -> None:
    """Write gzipped JSON with a format stamp and a checksum."""
    text = json.dumps(sealed(stamp(*kind) | content), separators=(",", ":"))
    write_bytes(path, gzip.compress(text.encode(), mtime=0))


def read_packed(path: Path, kind: tuple[str, int]) -> Header:
    try:
        content: Header = json.loads(gzip.decompress(path.read_bytes()))
        check_stamp(path, content, *kind)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error, UserError) as error:
        if path.is_relative_to(SHIPPED):
            raise UserError(f"{path} has changed since it was shipped. Install atari-pb again.") from None
        if isinstance(error, UserError):
            raise
        raise UserError(f"{path} is damaged ({error}). Delete it, and it will be made again.") from None
    return content


def read_log(path: Path) -> ActionLog:
    content = read_packed(path, FORMAT)
    content["settings"] = LogSpec.model_validate(content["settings"])
    return ActionLog(**{name: content[name] for name in ActionLog.__annotations__})
