"""The protocol: the settings and data that results must share to be ranked together."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import BaseModel

from atari_pb.config.departures import changed, protocol_of
from atari_pb.config.scale_version import changes_to_scale
from atari_pb.specs.jobs import digest
from atari_pb.study.jobs import names_digest
from atari_pb.study.study import Study
from atari_pb.user_code.behaviour import Behaviour

# Settings outside the protocol. A game's demonstrator is already covered by the hash of its data.
_EXCLUDED = ("method_settings.", "pretrain.seeds", "open_data.ppo_by_game.")
_MAY_BE_FEWER = ("games.finetune", "seeds")


class Protocol(BaseModel):
    name: str
    version: int | None
    changes: list[str]
    """The settings that were changed from this `version` of the scale."""
    settings: dict[str, Any]
    tasks: dict[str, str]
    """A hash of the emulator settings and the demonstrations, by scenario and game."""
    contents: dict[str, str] = {}
    """A hash of each piece of data, by description. File names may mean other data in another results folder."""
    behaviours: dict[str, tuple[str, Behaviour]] = {}
    """The name and recorded outputs of each piece of user-supplied code, to detect code that differs."""
    unrecorded: tuple[str, ...] = ()
    """The settings that an older release did not save in this file. Comparisons skip them."""

    @classmethod
    def of(cls, study: Study) -> Self:
        settings = study.settings
        tasks = {}
        for key, run in {f"{run.scenario} in {run.task.game}": run for run in study.runs}.items():
            # Hash the study's default demonstrations, since a method may override them.
            data = names_digest(study.main.demonstrations(run.task)) if "slices" in run.job.inputs else None
            tasks[key] = digest([study.data.emulator(run.task).model_dump(), data])
        shared = [job for _, method, _, job in study.encoders if method.objective and not method.dataset]
        environments = f"the environment {' or '.join(settings.environments)}"
        return cls(
            name=settings.scale,
            version=settings.version,
            changes=changes_to_scale(settings),
            settings={key: value for key, value in protocol_of(settings).items() if not key.startswith(_EXCLUDED)},
            tasks=tasks,
            contents={"the data of pre-training": dict(shared[0].spec)["data"]} if shared else {},
            behaviours={
                key: (file.name if file else environments, behaviour)
                for key, file, behaviour in study.data.behaviours.named()
            },
        )

    def differences(self, other: "Protocol", or_part_of_it: bool = False) -> list[str]:
        """List the differences that prevent ranking with `other`. `or_part_of_it` allows fewer games and seeds."""
        if self.version != other.version or (self.version and self.name != other.name):
            titles = (each.name + (f" version {each.version}" if each.version else "") for each in (self, other))
            return [f"its version ({' and '.join(titles)})"]
        keys = [
            key
            for key, (ours, theirs) in changed(self.settings, other.settings).items()
            if not key.startswith((*self.unrecorded, *other.unrecorded))
            and not (or_part_of_it and key in _MAY_BE_FEWER and set(ours) <= set(theirs))
        ]
        tasks = self.tasks if or_part_of_it else self.tasks | other.tasks
        if keys or any(key not in self.tasks or key not in other.tasks for key in tasks):
            return sorted(keys) or ["scenarios"]
        found = [f"the data or the emulator of {key}" for key in tasks if self.tasks[key] != other.tasks[key]]
        found += [key for key, content in self.contents.items() if other.contents.get(key, content) != content]
        for key, (name, ours) in self.behaviours.items():
            found += [f"what {name} does"] if not ours.matches(other.behaviours.get(key, (name, ours))[1]) else []
        return list(dict.fromkeys(found))

    def joined(self, other: "Protocol") -> Self:
        """Return a copy that also has the changes, hashes and behaviours that only `other` records."""
        known = {key: getattr(other, key) | getattr(self, key) for key in ("contents", "behaviours")}
        return self.model_copy(update={"changes": sorted({*self.changes, *other.changes}), **known})

    def part(self, games: Collection[str], seeds: Collection[int]) -> Self:
        settings = self.settings | dict(zip(_MAY_BE_FEWER, (sorted(games), sorted(seeds)), strict=True))
        tasks = {key: content for key, content in self.tasks.items() if key.partition(" in ")[2] in games}
        changes = sorted({*self.changes, *changed(self.settings, settings)})
        return self.model_copy(update={"settings": settings, "tasks": tasks, "changes": changes})
