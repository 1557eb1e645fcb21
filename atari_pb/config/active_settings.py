"""`results/settings.json`, which records the settings of the last workflow that was started for a report."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.files import Header, sealed

FILE_NAME = "settings.json"


class Started(NamedTuple):
    settings: Settings
    folder: Path | None
    """The folder that the workflow ran in, or None if an older release did not record it."""


def settings_in(stored: Header) -> Settings:
    return Settings.model_validate(stored["settings"])


def essence(settings: Settings) -> str:
    """Return the settings as JSON, without the paths and compute settings, which affect no figure."""
    return settings.model_dump_json(exclude={"paths", "compute", "jobs", "cluster"})


def damaged(path: Path, consequence: str) -> str:
    """Return the warning for a damaged file that no score depends on."""
    return f"{path} is damaged, so {consequence}."


def started_folder(settings: Settings) -> Path:
    """Return the report's folder. If there is no main report and just one named report, use the named report."""
    results = settings.paths.results.expanduser()
    if settings.report.name:
        return results / "reports" / settings.report.name
    named = [] if (results / FILE_NAME).exists() else sorted(results.glob(f"reports/*/{FILE_NAME}"))
    if named[1:]:
        names = ", ".join(path.parent.name for path in named)
        raise UserError(f"{results} has the reports {names}. Choose one with --config 'report={{name: NAME}}'.")
    return named[0].parent if named else results


class ActiveSettings:
    def __init__(self, settings: Settings, results: Path) -> None:
        self._settings, self.path = settings, results / FILE_NAME
        folder = os.path.relpath(Path.cwd(), results.resolve())  # relative, so that the project can be moved
        self.content = sealed({"settings": settings.model_dump(mode="json"), "folder": folder})

    def stored(self) -> Started | None:
        """Return the settings that the workflow last started with, or None if the file is missing or damaged."""
        try:
            content = json.loads(self.path.read_text())
            if content.keys() != {"settings", "files"} and sealed(content) != content:  # release 0.1 had no checksum
                return None
            folder = (self.path.parent / content["folder"]).resolve() if "folder" in content else None
            return Started(settings_in(content), folder)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, UserError):
            return None

    def is_stored(self) -> bool:
        started = self.stored()
        return started is not None and essence(started.settings) == essence(self._settings)

    def warnings(self) -> list[str]:
        broken = self.path.exists() and self.stored() is None
        return [damaged(self.path, "this report follows the config, and not the study last started")] if broken else []
