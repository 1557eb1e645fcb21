"""`results/settings.json`: the settings that the workflow last started a report with."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

from atari_pb.errors import UserError
from atari_pb.files import sealed
from atari_pb.study.settings import Settings

FILE_NAME = "settings.json"


class Started(NamedTuple):
    settings: Settings
    folder: Path | None
    """Where the workflow ran, if its release noted that."""


def settings_from_json(text: str) -> Settings:
    return Settings.model_validate(json.loads(text)["settings"])


def essence(settings: Settings) -> str:
    """Where and how work is done changes no figure."""
    return settings.model_dump_json(exclude={"paths", "compute", "jobs", "cluster"})


def damaged(path: Path, consequence: str) -> str:
    """The warning about a side file, which no score depends on."""
    return f"{path} is damaged, so {consequence}."


class ActiveSettings:
    def __init__(self, settings: Settings, results: Path) -> None:
        self._settings, self.path = settings, results / FILE_NAME
        folder = os.path.relpath(Path.cwd(), results.resolve())  # the same in a copy of the whole folder
        self.text = json.dumps(sealed({"settings": settings.model_dump(mode="json"), "folder": folder}))

    def stored(self) -> Started | None:
        """None where the file is missing or damaged."""
        try:
            content = json.loads(text := self.path.read_text())
            if content.keys() != {"settings", "files"} and sealed(content) != content:  # release 0.1 had no checksum
                return None
            folder = (self.path.parent / content["folder"]).resolve() if "folder" in content else None
            return Started(settings_from_json(text), folder)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, UserError):
            return None

    def is_stored(self) -> bool:
        started = self.stored()
        return started is not None and essence(started.settings) == essence(self._settings)

    def warnings(self) -> list[str]:
        broken = self.path.exists() and self.stored() is None
        return [damaged(self.path, "this report follows the config, and not the study last started")] * broken


def __getattr__(name: str) -> NoReturn:
    if name == "thaw":  # the first thing that the rules of release 0.1 import, and the only way to answer them
        folder = os.path.relpath(getattr(sys._getframe(1).f_globals.get("workflow"), "basedir", "."))
        sys.exit(f"error: an older release wrote this workflow. Run `atari-pb init --upgrade {shlex.quote(folder)}`.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
