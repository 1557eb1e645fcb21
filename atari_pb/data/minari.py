"""The layout `minari`: data sets in Minari's HDF5 format, anywhere below a folder."""

import io
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from atari_pb.data.episodes import Array, EpisodeLayout, Recording, natural_order
from atari_pb.errors import UserError
from atari_pb.files import sha256_of
from atari_pb.specs.jobs import digest

_MAIN_FILE, _METADATA = "main_data.hdf5", "metadata.json"
_KEYS = ("observations", "actions", "rewards", "terminals", "truncations")
_SPELLING = {"terminals": "terminations"}
_USUAL_FRAME_SKIP, _LONGEST_SIDE = 4, 1024


@contextmanager
def _damage_explained(place: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(f"{place} is damaged, or is not what Minari writes ({error}). Get it again.") from None


@dataclass(frozen=True)
class _Metadata:
    is_hdf5: bool
    environment: str | None
    action_count: int | None
    warnings: tuple[str, ...]


def _differences_from_benchmark(spec: dict[str, Any]) -> Iterator[str]:
    """Yield a warning for each way in which the recorded environment differs from the benchmark's."""
    options = spec.get("kwargs") or {}
    wrappers = [each.get("kwargs") or {} for each in spec.get("additional_wrappers") or ()]
    for key in ("mode", "difficulty"):
        if options.get(key):
            yield f"it was recorded in {key} {options[key]}, and the benchmark plays the game's default"
    skip = options.get("frameskip")
    pooled = math.prod(each.get("frame_skip") or each.get("skip") or 1 for each in wrappers)
    if isinstance(skip, list):
        yield f"its frame skip is random, and the benchmark's is {_USUAL_FRAME_SKIP}"
    elif skip and skip * pooled != _USUAL_FRAME_SKIP:
        yield f"its frame skip is {skip * pooled}, and the benchmark's is {_USUAL_FRAME_SKIP}"
    if skip and skip != 1:  # the emulator skipped frames itself, so no wrapper could max-pool them
        yield "its frames are not the maximum of two screens, as the benchmark's are, so what flickers may be missing"


def _read_metadata(path: Path) -> _Metadata | None:
    """Read a data set's metadata. Return None for other files of that name, such as an Arrow episode's."""
    with _damage_explained(path):
        metadata = json.loads(path.read_bytes())
        if "action_space" not in metadata:
            return None
        spec, space = json.loads(metadata.get("env_spec") or "{}"), json.loads(metadata["action_space"])
        options = spec.get("kwargs") or {}
        is_hdf5 = metadata.get("data_format", "hdf5") == "hdf5"
        return _Metadata(
            is_hdf5, options.get("game") or spec.get("id"), space.get("n"), (*_differences_from_benchmark(spec),)
        )


class _Stored:
    def __init__(self, stored: Any, place: str) -> None:
        self._stored, self._place = stored, place
        self.shape: tuple[int, ...] = stored.shape
        self.dtype: np.dtype = stored.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        with _damage_explained(self._place):
            return self._stored[rows]


class _Jpegs(_Stored):
    def __init__(self, stored: Any, place: str) -> None:
        super().__init__(stored, place)
        with _damage_explained(place):
            self.shape, self.dtype = (len(stored), *self._decoded(stored[0]).shape), np.dtype(np.uint8)

    @staticmethod
    def _decoded(row: np.ndarray) -> np.ndarray:
        with Image.open(io.BytesIO(row.tobytes()), formats=["JPEG"]) as image:
            if max(image.size) > _LONGEST_SIDE:
                raise ValueError(f"a frame has {image.width} x {image.height} pixels")
            return np.asarray(image)

    def __getitem__(self, rows: slice) -> np.ndarray:
        with _damage_explained(self._place):
            frames = np.stack([self._decoded(row) for row in self._stored[rows]])
            return frames.reshape(len(frames), *self.shape[1:])


def _holds_jpegs(stored: Any) -> bool:
    """Whether the observations are JPEGs, judged by their bytes, since older Minari releases do not say."""
    is_rows_of_bytes = (stored.ndim, stored.dtype.kind) in ((1, "O"), (2, "u")) and len(stored) > 0
    return is_rows_of_bytes and np.asarray(stored[0]).tobytes().startswith(b"\xff\xd8\xff")


class Minari(EpisodeLayout):
    def files(self, folder: Path, game_named: Callable[[str], str]) -> dict[str, list[Path]]:
        """Return each game's files. Other environments are skipped, so the folder may be Minari's whole store."""
        by_game: dict[str, list[Path]] = {}
        for path in sorted(folder.rglob(_METADATA), key=natural_order):
            if (metadata := _read_metadata(path)) is None:
                continue
            for name in [metadata.environment] if metadata.environment else path.resolve().parts[-2:-5:-1]:
                with suppress(UserError):
                    by_game.setdefault(game_named(name), []).append(path.with_name(_MAIN_FILE))
                    break
        if not by_game:
            raise UserError(
                f"{folder} has no Minari data set of a known game: no data/{_METADATA} below it has one in its "
                "env_spec. Where there is no env_spec, name the data set's folder after the game."
            )
        return by_game

    def _metadata(self, path: Path) -> _Metadata:
        metadata = _read_metadata(path.with_name(_METADATA))
        if not (metadata and metadata.is_hdf5):
            raise UserError(f"{path.parent} is not in Minari's HDF5 format. Record it with data_format='hdf5'.")
        return metadata

    def recordings(self, path: Path) -> Iterator[Recording]:
        metadata = self._metadata(path)
        try:
            import h5py
        except ImportError:
            raise UserError("The layout minari needs h5py. Install this package's `minari` extra.") from None
        with _damage_explained(path):
            file = h5py.File(path, "r", locking=False)
        with file:
            with _damage_explained(path):
                names = sorted((name for name in file if name.startswith("episode_")), key=natural_order)
            if not names:
                raise UserError(f"{path} has no episodes.")
            for name in names:
                arrays: dict[str, Array] = {}
                for key in _KEYS:
                    spelt = _SPELLING.get(key, key)
                    with _damage_explained(place := f"{path}, {name}: `{spelt}`"):
                        if not isinstance(stored := file[name].get(spelt), h5py.Dataset):
                            raise UserError(f"{place} is missing, or is of a Dict or Tuple space. It must be an array.")
                        kind = _Jpegs if key == "observations" and _holds_jpegs(stored) else _Stored
                        arrays[key] = kind(stored, place)
                lossy = ["its frames were stored as JPEG, which blurs them"] * isinstance(arrays[_KEYS[0]], _Jpegs)
                yield Recording(
                    f"{path}, {name}", arrays, _SPELLING, metadata.action_count, (*metadata.warnings, *lossy)
                )

    def checksum(self, path: Path) -> str:
        """Hash the whole file, since HDF5 stores no checksum."""
        return digest([self._metadata(path).action_count, sha256_of(path)])


LAYOUT = Minari()
