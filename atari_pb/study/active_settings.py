"""`results/settings.json`: the settings that the figures and tables follow."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NoReturn

from atari_pb.specs.jobs import digest
from atari_pb.study.settings import Settings
from atari_pb.study.study import Study

FILE_NAME = "settings.json"


def settings_from_json(text: str) -> Settings:
    return Settings.model_validate(json.loads(text)["settings"])


def _essence(text: str) -> Any:
    """Where and how work is done changes no figure."""
    content = json.loads(text)
    for key in ("compute", "jobs", "cluster"):
        content["settings"].pop(key, None)
    return content


class ActiveSettings:
    def __init__(self, study: Study, other_files: Iterable[Path] = ()) -> None:
        self.path = study.site.results / FILE_NAME
        # The files count too: a user's code or weights can change them without a change in the settings.
        files = digest(sorted(path.name for path in (*study.jobs, *other_files)))
        self.text = json.dumps({"settings": study.settings.model_dump(mode="json"), "files": files})

    def newer_if_changed(self) -> list[str]:
        """A file newer than the stored settings if they are out of date, and otherwise none.

        Reports have fixed names. This makes them follow the config even without `.snakemake/`, and in a
        dry run, without writing among the results.
        """
        if not self.path.exists() or self._unchanged():
            return []
        later = self.path.stat().st_mtime + 1
        os.utime(self._marker.name, (later, later))
        return [self._marker.name]

    @cached_property
    def _marker(self) -> IO[bytes]:
        return tempfile.NamedTemporaryFile(prefix="atari-pb-settings-changed-")

    def _unchanged(self) -> bool:
        try:
            return _essence(self.path.read_text()) == _essence(self.text)
        except (ValueError, LookupError, TypeError):
            return False


def __getattr__(name: str) -> NoReturn:
    if name == "thaw":  # the first thing that the rules of release 0.1 import, and the only way to answer them
        folder = os.path.relpath(getattr(sys._getframe(1).f_globals.get("workflow"), "basedir", "."))
        sys.exit(f"error: an older release wrote this workflow. Run `atari-pb init --upgrade {shlex.quote(folder)}`.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
