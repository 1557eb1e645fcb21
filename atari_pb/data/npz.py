"""The layout `npz`: `<Game>/*.npz`. Arrays are unpacked as they are read, so a file may be larger than memory."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from atari_pb.data.episodes import STEP_KEYS, Array, EpisodeLayout, Recording, natural_order
from atari_pb.data.npy_stream import read_npy_header
from atari_pb.errors import UserError
from atari_pb.specs.jobs import digest

_KEYS = ("observations", *STEP_KEYS)
_FORMAT_HINT = f"Save each frame beside the action that followed it, with the keys {', '.join(_KEYS)}."
_DREAMERS_SPELLING = {"observations": "image", "actions": "action", "rewards": "reward", "terminals": "is_terminal"}
_DREAMERS_KEYS = (*_DREAMERS_SPELLING.values(), "is_first", "is_last")
_OTHER_SPELLINGS = {
    "observations": ("observation", "obs", "frames", "images", "states"),
    "actions": ("action", "acts", "act"),
    "rewards": ("reward", "rews", "rew"),
    "terminals": ("terminal", "terminations", "terminated", "terminateds", "dones", "done", "episode_starts"),
    "truncations": ("truncation", "truncated", "truncateds", "timeouts"),
}


@contextmanager
def _damage_explained(place: object) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TokenError, RuntimeError) as error:
        raise UserError(f"{place} is damaged, or is not what numpy.savez writes ({error}). Save it again.") from None


class _Member:
    def __init__(self, file: IO[bytes], size: int, place: str) -> None:
        self._file, self._place = file, place
        with _damage_explained(place):
            self.shape, fortran_order, self.dtype = read_npy_header(file)
            self._start, self._row_bytes = file.tell(), self.dtype.itemsize * math.prod(self.shape[1:])
            if not self.dtype.hasobject and size != self._start + self.dtype.itemsize * math.prod(self.shape):
                raise ValueError(f"{size:,} bytes do not fit the shape {self.shape}")
        if fortran_order and sum(size > 1 for size in self.shape) > 1:
            raise UserError(f"{place} is in Fortran order. Save numpy.ascontiguousarray of it.")

    def __getitem__(self, rows: slice) -> np.ndarray:
        with _damage_explained(self._place):
            # Skip ahead by reading, since a seek turns off the CRC check.
            while (ahead := self._start + rows.start * self._row_bytes - self._file.tell()) > 0:
                if not self._file.read(min(ahead, 1 << 22)):
                    raise EOFError("it ends early")
            content = self._file.read((rows.stop - rows.start) * self._row_bytes)
            return np.frombuffer(content, self.dtype).reshape(rows.stop - rows.start, *self.shape[1:])


def _check_keys(path: Path, found: list[str]) -> None:
    """Refuse misspelt or ambiguous keys, which would otherwise be treated as not recorded."""
    if unclear := [key for key in ("is_first", "is_terminal") if key in found]:
        raise UserError(
            f"{path} has `{unclear[0]}` and not Dreamer's `image`, so it is unclear whether an action led to its row's "
            f"frame or followed it. {_FORMAT_HINT}"
        )
    if {"is_last", "truncations"} <= {*found}:
        raise UserError(f"{path} has both `is_last` and `truncations`. Keep one.")
    for key in _KEYS:
        if key not in found and (near := [each for each in found if each.lower() in (key, *_OTHER_SPELLINGS[key])]):
            raise UserError(f"{path} has `{near[0]}` and no `{key}`. The keys are {', '.join(_KEYS)}.")
    is_video = not {"actions", "rewards"} & set(found)
    for key in ("observations",) if is_video else ("observations", "terminals"):
        if key not in found:
            raise UserError(f"{path} has no `{key}`, only {', '.join(found[:8]) or 'nothing'}. Save it with that key.")


class _Rows:
    def __init__(self, array: Array, rows: range) -> None:
        self._array, self._first = array, rows.start
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._array[self._first + rows.start : self._first + rows.stop]


def _dreamers_episodes(path: Path, arrays: Mapping[str, Array]) -> Iterator[Recording]:
    """Split a Dreamer file into episodes. Dreamer pairs each frame with the action and reward that led to it."""
    if lacking := [key for key in ("action", "reward", "is_terminal") if key not in arrays]:
        raise UserError(f"{path} has Dreamer's `image` and `is_first`, and no `{lacking[0]}`.")
    if any(array.shape[:1] != arrays["image"].shape[:1] or array.dtype.hasobject for array in arrays.values()):
        raise UserError(f"{path} has Dreamer's keys, which must be arrays of numbers, and equally long.")
    rows = arrays["image"].shape[0]
    steps = {key: array[0:rows] for key, array in arrays.items() if key != "image"}
    actions = steps["action"]
    if actions.ndim == 2 and np.isin(actions, (0, 1)).all() and (actions.sum(1) <= 1).all() and actions.shape[1] > 1:
        actions, count = actions.argmax(1), actions.shape[1]
    else:
        count = None
    starts = np.union1d(np.flatnonzero(steps["is_first"]), np.flatnonzero(steps.get("is_last", ())) + 1)
    for start, stop in pairwise(np.union1d(starts, [0, rows]).tolist()):
        led = {"actions": actions, "rewards": steps["reward"], "terminals": steps["is_terminal"]}
        episode = {key: each[start + 1 : stop] for key, each in led.items()}
        if stop - start > 1:
            frames = {"observations": _Rows(arrays["image"], range(start, stop))}
            yield Recording(f"{path}, from row {start:,}", frames | episode, _DREAMERS_SPELLING, count)


def _npz_files(folder: Path) -> list[Path]:
    """Return the .npz files in the folder and its subfolders, except hidden ones."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() == ".npz")
    files = (path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    return sorted(files, key=lambda path: natural_order(path.name))


class Npz(EpisodeLayout):
    def files(self, folder: Path, game_named: Callable[[str], str]) -> dict[str, list[Path]]:
        by_game: dict[str, list[Path]] = {}
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.name.startswith(".") and (files := _npz_files(inner)):
                try:
                    game = game_named(inner.name)
                except UserError as error:
                    raise UserError(f"{inner} must be named after its game. {error}") from None
                if game in by_game:
                    raise UserError(f"{by_game[game][0].parent} and {inner} both hold {game}. Keep one folder.")
                if deeper := [path for path in files if path.parent != inner]:
                    raise UserError(
                        f"{deeper[0]} is in a subfolder, and would be left out. Move it into {inner}, or remove it."
                    )
                by_game[game] = files
        if not by_game:
            example = folder / "Breakout" / "0.npz"
            raise UserError(f"{folder} has no <Game>/*.npz. Give each game a folder in it, as in {example}.")
        return by_game

    def recordings(self, path: Path) -> Iterator[Recording]:
        with ExitStack() as opened:
            with _damage_explained(path):
                archive = opened.enter_context(zipfile.ZipFile(path))
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                if not (is_dreamers := {"image", "is_first"} <= {*members}):
                    _check_keys(path, list(members))
                elif {"stepid", "id"} & {*members}:
                    raise UserError(
                        f"{path} seems to be DreamerV3's, which orders its data differently. {_FORMAT_HINT}"
                    )
                keys = _DREAMERS_KEYS if is_dreamers else (*_KEYS, "is_last")
                files = {key: opened.enter_context(archive.open(members[key])) for key in keys if key in members}
            arrays = {key: _Member(file, members[key].file_size, f"{path}: `{key}`") for key, file in files.items()}
            if is_dreamers:
                yield from _dreamers_episodes(path, arrays)
            else:
                spelling = {"truncations": "is_last"} if "is_last" in arrays else {}
                yield Recording(
                    str(path), {key.replace("is_last", "truncations"): arrays[key] for key in arrays}, spelling
                )

    def checksum(self, path: Path) -> str:
        """Hash the archive's directory. No frame is read, and recompressing the file does not change the hash."""
        with _damage_explained(path), zipfile.ZipFile(path) as archive:
            keys = (*_KEYS, *(_DREAMERS_KEYS if "is_first.npy" in archive.namelist() else ["is_last"]))
            used = (member for member in archive.infolist() if member.filename.removesuffix(".npy") in keys)
            return digest(sorted((member.filename, member.CRC, member.file_size) for member in used))


LAYOUT = Npz()
