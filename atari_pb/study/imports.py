"""The jobs that turn user-supplied networks into encoder files, and the names of files derived from those encoders.

An imported encoder's file name is its method's name and a hash. Only the hash identifies the content, so a file
made under another method's name, or as `foreign-…` by release 0.1, is found and used.
"""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError
from atari_pb.files import Header, read_json, read_tensor_header, write_json
from atari_pb.migrations import earlier_imports, stored_timm_spec
from atari_pb.specs.jobs import ForeignSpec, RunSpec
from atari_pb.specs.protocol import OWN_BACKBONE, Model
from atari_pb.specs.site import Extras, Site
from atari_pb.specs.sizes import MeasuredModel, backbone_of
from atari_pb.specs.task import Observations
from atari_pb.study.jobs import Job, JobTable, side_path
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code.asking import ask
from atari_pb.user_code.behaviour import Behaviour, Behaviours
from atari_pb.user_code.references import Reference

_IMPORTING = "atari_pb.models.importing"
_PARTLY_FROZEN = "+requires_grad"


def identity(encoder: Job) -> str:
    """Return the name that other specs use for an encoder. For an import, it omits the method and the format."""
    spec = encoder.spec
    return f"foreign-{spec.behaviour or spec.suffix()}" if isinstance(spec, ForeignSpec) else encoder.name


def imported_as(encoder: Job) -> str | None:
    """Return the name based on an imported encoder's spec hash, or None if its `identity` already uses that hash."""
    spec = encoder.spec
    return f"foreign-{spec.suffix()}" if isinstance(spec, ForeignSpec) and spec.behaviour else None


def stored_encoder(results: Path, name: str) -> Path:
    """The file of the encoder that has this `identity`."""
    folder, name = results / "encoders", name.removesuffix(_PARTLY_FROZEN)
    renamed = sorted(folder.glob(f"*-imported-{name.removeprefix('foreign-')}.safetensors"))
    return next(filter(Path.exists, [path := folder / f"{name}.safetensors", *renamed]), path)


class Imports:
    def __init__(self, site: Site, table: JobTable, behaviours: Behaviours) -> None:
        self._site, self._table, self._behaviours = site, table, behaviours
        self._frozen: dict[str, Job] = {}
        self._stems, self._sizes = cache(self._stored_stems), cache(self._stored_sizes)
        self._partly_frozen = set[Path]()
        self._specs: dict[str, ForeignSpec] = {}
        self._starts: dict[tuple[str, int, Observations], Job] = {}

    def _stored_stems(self, folder: Path) -> dict[str, str]:
        """Map each hash to its file stem, for the folder's finished files and interrupted jobs."""
        stopped = side_path(self._site, folder / "any", "resume").parent.glob("*-*")
        finished = (path.stem for path in folder.glob("[!.]*-*"))
        return {stem.rpartition("-")[2]: stem for stem in [*sorted(path.name for path in stopped), *sorted(finished)]}

    def path(self, wanted: Path) -> Path:
        """Return `wanted`, or the first file that was made or planned with the same hash."""
        stem = self._stems(wanted.parent).setdefault(wanted.stem.rpartition("-")[2], wanted.stem)
        return wanted if wanted.exists() else wanted.with_stem(stem)

    def job(
        self, reference: Reference, spec: ForeignSpec, name: str, observations: Observations, trained: bool = True
    ) -> Job:
        folder, stem = self._site.results / "encoders", re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[:64].lstrip(".")

        def path(spec: ForeignSpec) -> Path:
            return self.path(folder / f"{stem}-imported-{spec.suffix()}.safetensors")

        if reference.weights and (made_for := reference.observations()) not in (None, observations):
            raise UserError(f"{reference.weights} was made for observations of {made_for}, not of {observations}.")
        spec = spec.model_copy(update={"observations": None if observations == DEFAULT_OBSERVATIONS else observations})
        extras = Extras(file=reference.weights, code=reference.code)
        # Building a timm model may need internet access, so it is identified by name, not by behaviour.
        if reference.code or (reference.weights and not trained):
            record = self._behaviour(reference, spec, trained)
            extras = extras.model_copy(update={"behaviour": record, "trained": trained})
            if record.stem != spec.suffix():
                content = spec.content if reference.weights else ""
                spec = spec.model_copy(update={"behaviour": record.stem, "content": content, "code": None})
        elif spec.kind == "timm":
            spec = stored_timm_spec(spec, path, self._behaviours)
        job = Job("import_encoder", path(spec), spec, {}, extras)
        return self._table.add(job if trained else self._frozen.setdefault(identity(job), job))

    def trained_from(self, name: str, start: Job | None) -> str:
        """Return an encoder's `identity` for the spec of a job that fine-tunes it. `start` is its import job.

        A network with `requires_grad=False` weights gets a suffix. Release 0.3 trained them, so its runs are stale.
        """
        record = start and start.extras.behaviour
        differs = record and (record in self._partly_frozen or record.with_suffix(".frozen").exists())
        return name + _PARTLY_FROZEN if differs else name

    def run_spec(self, spec: RunSpec, start: Job | None) -> RunSpec:
        if not spec.trains_backbone or spec.step == "online_ppo":  # PPO has always respected requires_grad
            return spec
        return spec.model_copy(update={"encoder": self.trained_from(spec.encoder, start)})

    def _behaviour(self, reference: Reference, spec: ForeignSpec, trained: bool) -> Path:
        """Return the path of the network's behaviour record. A trained network is also keyed by how it is built."""
        built_as = {"observations", *(("kind", "name", "arguments", "seed") if trained else ())}
        group, file = spec.model_dump(mode="json", include=built_as), reference.file
        known = self._behaviours.path("weights", spec.suffix())
        if not reference.code and known.exists():  # without code, the behaviour cannot change
            return self._behaviours.path(group, read_json(known))

        def first(now: Behaviour) -> str | None:
            earlier = earlier_imports(self._site.results, spec, trained)
            paths = [path for path, name in earlier if not self._behaviours.path(group, name).exists()]
            if paths and (found := ask(f"{_IMPORTING}:imported_before", reference.code, paths, now, trained)):
                path, now.warnings = found
                return path.stem.rpartition("-")[2]
            return None if reference.code else spec.suffix()

        all_learn = True

        def measure() -> Behaviour:
            nonlocal all_learn
            behaviour, all_learn = ask(f"{_IMPORTING}:behaviour_of", file, spec, reference.code, trained)
            return behaviour

        name = self._behaviours.name(group, spec.suffix(), measure, first, file)
        if trained and not all_learn:
            self._partly_frozen.add(record := self._behaviours.path(group, name))
            with suppress(OSError):  # for the workflow's other processes, which do not measure again
                record.with_suffix(".frozen").touch()
        if not reference.code:
            with suppress(OSError):
                write_json(known, name)
        return self._behaviours.path(group, name)

    def backbone(self, model: Model, seed: int, observations: Observations, where: str) -> Job | None:
        """Return the job that saves a user's initial backbone, or None if built in. `where` is the config key."""
        if model.backbone in BACKBONES:
            return None
        reference = Reference(model.backbone, model.arguments)
        if (key := repr(reference)) not in self._specs:
            self._specs[key] = reference.spec(f"{where}.arguments", as_backbone=True)
        if (key, seed, observations) not in self._starts:
            spec = self._specs[key].model_copy(update={"seed": None if reference.starts_trained else seed})
            self._starts[key, seed, observations] = self.job(reference, spec, reference.short_name, observations)
        return self._starts[key, seed, observations]

    def _stored_sizes(self, path: Path) -> tuple[Header, int]:
        header = read_tensor_header(path) if path.exists() else {}
        return header.get("sizes", {}), header.get("apart", 0)

    def model(self, model: Model, imported: Job | None) -> Model:
        """Return `model` for a job that uses the `imported` network: without paths, and with measured sizes."""
        if imported is None:
            return model
        if model.backbone not in BACKBONES:
            model = model.model_copy(update={"backbone": OWN_BACKBONE, "arguments": {}})
        sizes, apart = self._sizes(imported.path)
        return MeasuredModel(**dict(model), sizes=backbone_of(model)._replace(**sizes), apart=apart)
