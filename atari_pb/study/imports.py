"""The jobs that turn a user's networks into encoder files, and the names of what is made from those.

Such a file starts with its method's name and ends with a hash. The hash alone says what it holds, so a file that was
made under another method's name, or as `foreign-…` by release 0.1, is found and used.
"""

import re
from functools import cache
from pathlib import Path

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError
from atari_pb.files import Header, read_tensor_header
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.specs.protocol import OWN_BACKBONE, Model
from atari_pb.specs.site import Extras, Site
from atari_pb.specs.sizes import MeasuredModel, backbone_of
from atari_pb.specs.task import Observations
from atari_pb.study.jobs import Job, JobTable, side_path
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code.loaded_files import named
from atari_pb.user_code.references import Reference


def identity(encoder: Job) -> str:
    """How other specs name an encoder. That of an imported one leaves the method out, as release 0.1 did."""
    return f"foreign-{encoder.spec.suffix()}" if isinstance(encoder.spec, ForeignSpec) else encoder.name


def stored_encoder(results: Path, name: str) -> Path:
    """The file of the encoder that has this `identity`."""
    folder = results / "encoders"
    renamed = sorted(folder.glob(f"*-imported-{name.removeprefix('foreign-')}.safetensors"))
    return next(filter(Path.exists, [path := folder / f"{name}.safetensors", *renamed]), path)


class Imports:
    def __init__(self, site: Site, table: JobTable) -> None:
        self._site, self._table = site, table
        self._stems, self._sizes = cache(self._stored_stems), cache(self._stored_sizes)
        self._specs: dict[str, ForeignSpec] = {}
        self._starts: dict[tuple[str, int, Observations], Job] = {}

    def _stored_stems(self, folder: Path) -> dict[str, str]:
        """The stems of the files in the folder, and of its jobs that were stopped, by their hash."""
        stopped = side_path(self._site, folder / "any", "resume").parent.glob("*-*")
        finished = (path.stem for path in folder.glob("[!.]*-*"))
        return {stem.rpartition("-")[2]: stem for stem in [*sorted(path.name for path in stopped), *sorted(finished)]}

    def path(self, wanted: Path) -> Path:
        """`wanted`, or the file with its hash that was made or planned first."""
        stem = self._stems(wanted.parent).setdefault(wanted.stem.rpartition("-")[2], wanted.stem)
        return wanted if wanted.exists() else wanted.with_stem(stem)

    def job(self, reference: Reference, spec: ForeignSpec, name: str, observations: Observations) -> Job:
        folder, stem = self._site.results / "encoders", re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[:64].lstrip(".")
        if reference.weights and (made_for := reference.observations()) not in (None, observations):
            raise UserError(f"{reference.weights} was made for observations of {made_for}, not of {observations}.")
        spec = spec.model_copy(update={"observations": None if observations == DEFAULT_OBSERVATIONS else observations})
        spec, path = named(
            spec, lambda spec: self.path(folder / f"{stem}-imported-{spec.suffix()}.safetensors"), bool(reference.code)
        )
        extras = Extras(file=reference.weights, code=reference.code)
        return self._table.add(Job("import_encoder", path, spec, extras=extras))

    def backbone(self, model: Model, seed: int, observations: Observations, where: str) -> Job | None:
        """The job that writes a user's backbone as it starts. None for a built-in one. `where` is the model's key."""
        if model.backbone in BACKBONES:
            return None
        reference = Reference(model.backbone, model.arguments)
        if (key := repr(reference)) not in self._specs:
            self._specs[key] = reference.spec(f"{where}.arguments", as_backbone=True)
        if (key, seed, observations) not in self._starts:
            spec = self._specs[key].model_copy(update={"seed": None if reference.starts_trained else seed})
            self._starts[key, seed, observations] = self.job(reference, spec, reference.short_name, observations)
        return self._starts[key, seed, observations]

    def _stored_sizes(self, path: Path) -> Header:
        return read_tensor_header(path).get("sizes", {}) if path.exists() else {}

    def model(self, model: Model, imported: Job | None) -> Model:
        """The model for the spec of a job that works with the `imported` network: without paths, and with its sizes."""
        if imported is None:
            return model
        if model.backbone not in BACKBONES:
            model = model.model_copy(update={"backbone": OWN_BACKBONE, "arguments": {}})
        return MeasuredModel(**dict(model), sizes=backbone_of(model)._replace(**self._sizes(imported.path)))
