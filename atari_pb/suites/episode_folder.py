"""Indexing and reading a data set that is a folder of episodes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from atari_pb.catalogue.layouts import EPISODE_LAYOUTS
from atari_pb.data.episodes import CheckedSteps, EpisodeLayout, Recording
from atari_pb.data.last_seen import LastSeen
from atari_pb.data.slice_file import SliceWriter
from atari_pb.errors import UserError
from atari_pb.progress import Progress, log
from atari_pb.specs.datasets import ImportSpec
from atari_pb.specs.jobs import digest
from atari_pb.suites import DEFAULT_SUITE, OWN_SUITES, TASKS, find_task
from atari_pb.suites.importing import check_recording, import_recordings

_BYTES_TO_LOG_PROGRESS = 1e8


class FileFacts(TypedDict):
    name: str
    stat: list[int]
    """The file's size and times. The file is not checked again unless they change."""
    checksum: str
    rows: int
    lacks: list[str]


def _stat(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


class EpisodeFolder:
    def __init__(self, name: str, layout: str, location: str, action_set: str | None, results: Path) -> None:
        self._name, self._layout_name, self._action_set = name, layout, action_set
        self._layout: EpisodeLayout = EPISODE_LAYOUTS[layout]
        self._seen = LastSeen(results, name, location, layout, action_set)
        self.folder, self.files, self.action_set = self._seen.folder, cache(self._files), cache(self._proven_set)

    @cached_property
    def _paths(self) -> dict[str, list[Path]]:
        return self._layout.files(self.folder, lambda spelling: find_task(spelling).name)

    @cached_property
    def games(self) -> list[str]:
        return self._seen.look("games", "games", lambda _: sorted(self._paths))

    def _files(self, game: str) -> list[FileFacts]:
        return self._seen.look(game, "files", lambda before: self._survey(game, before or []))

    def _survey(self, game: str, before: list[FileFacts]) -> list[FileFacts]:
        paths = {path.relative_to(self.folder).as_posix(): path for path in self._paths.get(game, ())}
        stats = {name: _stat(path) for name, path in paths.items()}
        known = {facts["name"]: facts for facts in before if facts["stat"] == stats.get(facts["name"])}
        new = [name for name in paths if name not in known]
        if is_long := len(new) > 1000 or sum(stats[name][0] for name in new) > _BYTES_TO_LOG_PROGRESS:
            log(f"{self.folder} has new files of {game}. Checking them, once.")
        progress = Progress("files", len(new))
        for done, name in enumerate(new, 1):
            rows, lacks = 0, list[str]()
            for recording in self._layout.recordings(paths[name]):
                rows, lacks = rows + check_recording(recording, TASKS[game], self._action_set), list(recording.lacks)
            checksum = self._layout.checksum(paths[name])
            known[name] = FileFacts(name=name, stat=stats[name], checksum=checksum, rows=rows, lacks=lacks)
            if is_long:
                progress.update(done)
        files = [known[name] for name in paths]
        for facts in files:
            if differ := sorted({*facts["lacks"]} ^ {*files[0]["lacks"]}):
                without, other = (facts, files[0]) if differ[0] in facts["lacks"] else (files[0], facts)
                raise UserError(
                    f"{paths[without['name']]} has no `{differ[0]}`, and {paths[other['name']]} has. "
                    "A game's files must have the same keys: make two data sets of them."
                )
        return files

    def rows(self, game: str) -> int:
        return sum(facts["rows"] for facts in self.files(game))

    def lacks(self, game: str) -> list[str]:
        return self.files(game)[0]["lacks"]

    def _recordings(self, paths: Iterable[Path]) -> Iterator[Recording]:
        for path in paths:
            yield from self._layout.recordings(path)

    def _possible_sets(self, game: str) -> list[str]:
        """Return the candidate action sets: both if none is specified and the recorded actions differ between them."""
        table = DEFAULT_SUITE.from_full_set(game)[: getattr(TASKS[game].actions, "count", 0)]
        differ = [action for action, meaning in enumerate(table) if meaning != (action, True)]
        for recording in self._recordings(self._paths[game]):
            steps = CheckedSteps(recording, TASKS[game], self._action_set)
            if self._action_set or recording.action_count or not differ:
                return ["full" if steps.full_actions else "minimal"]
            if np.isin(steps.read(0, steps.rows).actions, differ).any():
                return ["minimal", "full"]
        return ["minimal"]

    def _replayed(self, game: str, before: Any) -> dict[str, Any]:
        """Replay the first episode to find the possible action sets, and whether actions are stored a step late."""
        content = digest([facts["checksum"] for facts in self.files(game)])
        if before and before["content"] == content:
            return before
        from atari_pb.suites.atari.action_replay import ROWS, possible_readings

        sets = said = self._possible_sets(game)
        late = False
        with suppress(UserError):  # the import job reports what is wrong with the frames
            for recording in self._recordings(self._paths[game]):
                steps = CheckedSteps(recording, TASKS[game], self._action_set)
                part = steps.read(0, min(steps.rows, ROWS))
                rows = 1 + int(np.argmax([*part.ends[:-1], True]))
                frames = DEFAULT_SUITE.frame_reader(recording, TASKS[game]).read(0, part.ends)
                readings = possible_readings(game, frames[:rows], part.actions[:rows], sets)
                sets, late = sorted({each.action_set for each in readings}), all(each.late for each in readings)
                break
        return {
            "content": content,
            "sets": sets,
            "late": late,
            "inferred": "full" if sets == ["full"] != said else None,
        }

    def _proven_set(self, game: str) -> str | None:
        """Return the action set, given or inferred. Refuse Atari actions that are ambiguous or stored a step late."""
        if game not in DEFAULT_SUITE.tasks or "actions" in self.lacks(game):
            return self._action_set
        try:
            found = self._seen.look(game, "actions", lambda before: self._replayed(game, before))
        except UserError:
            if self.folder.is_dir():
                raise
            return self._action_set  # an earlier release imported it, and only its slices are left
        if found["late"]:
            raise UserError(
                f"The actions of {game} in {self.folder} are a row late: the emulator draws its frames only if each "
                "row takes the next row's action. Save with each frame the action that was taken on seeing it."
            )
        if found["sets"][1:]:
            raise UserError(
                f"The actions of {game} in {self.folder} fit both its minimal set and the full one. Give "
                f"datasets.{self._name} `actions: minimal`, or `actions: full` for data of full_action_space=True."
            )
        return self._action_set or found["inferred"]

    def _up_to(self, game: str, stop: int) -> Iterator[FileFacts]:
        for facts in self.files(game):
            if stop > 0:
                yield facts
            stop -= facts["rows"]

    def spec(self, game: str, rows: range) -> ImportSpec:
        return ImportSpec(
            game=game,
            layout=self._layout_name,
            content=digest([facts["checksum"] for facts in self._up_to(game, rows.stop)]),
            first_row=rows.start,
            rows=len(rows),
            actions=self._action_set,
            environment=f"{TASKS[game].observations!r} {TASKS[game].actions}" if game in OWN_SUITES else None,
        )

    def read(self, spec: ImportSpec, spill_folder: Path | None = None) -> SliceWriter | None:
        """Import the slice. Return None if the files no longer match `spec`, or change while they are read."""
        rows = range(spec.first_row, spec.first_row + spec.rows)
        if not self.folder.is_dir():
            raise UserError(f"{self.folder} is gone, and its {spec.game} is needed. Put it back.")
        if self.spec(spec.game, rows) != spec:
            return None
        files = {self.folder / facts["name"]: facts["stat"] for facts in self._up_to(spec.game, rows.stop)}
        writer = import_recordings(self._recordings(files), TASKS[spec.game], rows, self._action_set, spill_folder)
        stored = sum(size for size, *_ in files.values())
        writer.origin |= {"kind": "dataset", "source": str(self.folder), "stored_as": spec.layout, "bytes": stored}
        return writer if all(_stat(path) == stat for path, stat in files.items()) else None
