"""Parsing the value of `encoder:` or `backbone:`, with its `arguments`, into a spec that hashes its content."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from atari_pb.errors import UserError, unknown_name
from atari_pb.files import read_tensor_header, sha256_of
from atari_pb.specs.jobs import ForeignSpec, digest
from atari_pb.specs.task import Observations
from atari_pb.specs.validation import leaves
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code.hashing import code_hash, split_reference
from atari_pb.user_code.signatures import as_typed, checked_arguments

_TIMM = ("timm:", "timm/")


@dataclass(frozen=True)
class Reference:
    """`timm:NAME`, `FILE.py:FUNCTION`, or a file of weights. Only `spec` reads any file."""

    text: str
    arguments: Mapping[str, JsonValue]

    @property
    def timm_name(self) -> str | None:
        return self.text[5:].removeprefix("timm/") if self.text.startswith(_TIMM) else None

    @property
    def file(self) -> Path | None:
        return split_reference(self.text)[0] if self.timm_name is None else None

    @property
    def weights(self) -> Path | None:
        return self.file if self.file and self.file.suffix != ".py" else None

    @property
    def code(self) -> Path | None:
        """The file with the network's function. For a file of weights, this is the `code` argument."""
        if not self.weights:
            return self.file
        return split_reference(str(self.arguments["code"]))[0] if self.arguments.get("code") else None

    @property
    def short_name(self) -> str:
        return self.file.stem if self.file else str(self.timm_name)

    @property
    def starts_trained(self) -> bool:
        """Whether the backbone is known to start pretrained. Weights that a user's function loads are not detected."""
        if self.timm_name is None:
            return self.weights is not None
        arguments = as_typed(self.arguments)
        return bool(arguments.get("pretrained", _names_weights(self.timm_name)) or arguments.get("checkpoint_path"))

    def observations(self) -> Observations | None:
        """The observations that a file of weights takes, or None if only importing it can tell."""
        try:
            given = read_tensor_header(Path(self.weights or "")).get("observations")
        except UserError:
            return DEFAULT_OBSERVATIONS if self.text.endswith(".pth") else None
        return Observations(**given) if given else DEFAULT_OBSERVATIONS

    def spec(self, where: str, as_backbone: bool) -> ForeignSpec:
        """Build the spec. `where` names the setting that holds the arguments, for error messages."""
        if self.timm_name is not None:
            return self._timm(self.timm_name, where, as_backbone)
        file, function = split_reference(self.text)
        if self.weights:
            return self._stored(file, where)
        if not function:
            role = "backbone" if as_backbone else "encoder"
            raise UserError(f"Name the function that builds the {role}, as {file}:function.")
        arguments = checked_arguments(file, function, self.arguments, where)
        return ForeignSpec(kind="function", name=function, content=code_hash(file), arguments=arguments)

    def _timm(self, name: str, where: str, as_backbone: bool) -> ForeignSpec:
        arguments = as_typed(self.arguments)
        if "in_chans" in arguments:
            raise UserError(f"{where} cannot set in_chans: `frames` says how a timm model takes a stack.")
        # Randomly initialised weights are not tied to RGB, and one pass per stack is cheaper.
        frames = arguments.pop("frames", "channels" if as_backbone and not self.starts_trained else "apart")
        if frames not in ("apart", "channels"):
            raise UserError(f"In {where}: {unknown_name('value of frames', str(frames), ['apart', 'channels'])}")
        if frames == "apart":  # up to release 0.3, the size was not named, and was the model's own unless it was a ViT
            arguments |= {"frames": frames, "img_size": arguments.get("img_size") or "auto"}
        # The spec's default is an encoder's: with timm's weights, unless others are given.
        usual = "checkpoint_path" not in arguments and (_names_weights(name) or not as_backbone)
        if not arguments.pop("pretrained", usual):
            arguments["pretrained"] = False
        named = (value for key, value in leaves(arguments).items() if key.endswith(("checkpoint_path", ".file")))
        files = [sha256_of(_existing(Path(str(value)))) for value in named]
        # Release 0.1 scored only PiT's class token, under a name with empty `content`, so PiT needs a new name.
        # Release 0.2 could use random weights in place of an overlay's file, so these need new names too.
        files += ["checked"] if "pretrained_cfg_overlay.file" in leaves(arguments) else []
        content = digest(files) if files or name.startswith("pit_") else ""
        return ForeignSpec(kind="timm", name=name, content=content, arguments=arguments)

    def _stored(self, file: Path, where: str) -> ForeignSpec:
        if stray := [key for key in self.arguments if key != "code"]:
            raise UserError(f"In {where}, for a file of weights: {unknown_name('argument', stray[0], ['code'])}")
        content, function = sha256_of(_existing(file)), _function_of(file)
        if function and not self.code:
            raise UserError(
                f"{file} was built by {function}() in your own code, and opening a file never runs code. "
                f"Set {where} to {{code: FILE.py}}."
            )
        code = code_hash(self.code) if function and self.code else None
        return ForeignSpec(kind="weights", name="", content=content, code=code)


def _names_weights(timm_name: str) -> bool:
    """Whether the name picks weights: by a tag, as in `resnet18.a1_in1k`, or a place, as in `hf-hub:owner/model`."""
    return "." in timm_name or ":" in timm_name


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise UserError(f"There is no encoder at {file}.")
    return file


def _function_of(file: Path) -> str | None:
    try:
        kind, _, name = read_tensor_header(file).get("backbone", "").partition(":")
    except UserError:  # the authors' format, or a bad file, which the import reports
        return None
    return name if kind == "function" else None
