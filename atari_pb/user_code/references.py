"""Parsing the value of `encoder:` or `backbone:`, with its `arguments`, into a spec that identifies the network."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from atari_pb.catalogue.shipped_encoders import shipped_encoder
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
    """A user-supplied network, written as `timm:NAME`, `open:METHOD`, `FILE.py:FUNCTION` or a path of weights."""

    text: str
    arguments: Mapping[str, JsonValue]

    @property
    def timm_name(self) -> str | None:
        return self.text[5:].removeprefix("timm/") if self.text.startswith(_TIMM) else None

    @property
    def file(self) -> Path | None:
        return (shipped_encoder(self.text) or split_reference(self.text)[0]) if self.timm_name is None else None

    @property
    def weights(self) -> Path | None:
        return self.file if self.file and self.file.suffix != ".py" else None

    @property
    def code(self) -> Path | None:
        """The Python file that builds the network, if any. For a file of weights, the `code` argument names it."""
        if not self.weights:
            return self.file
        return split_reference(str(self.arguments["code"]))[0] if self.arguments.get("code") else None

    @property
    def short_name(self) -> str:
        return self.file.stem if self.file and not shipped_encoder(self.text) else self.timm_name or self.text

    @property
    def starts_trained(self) -> bool:
        """Whether the backbone starts pretrained. This is False for a user's function, even if it loads weights."""
        if self.timm_name is None:
            return self.weights is not None
        arguments = as_typed(self.arguments)
        return bool(arguments.get("pretrained", _names_weights(self.timm_name)) or arguments.get("checkpoint_path"))

    def observations(self) -> Observations | None:
        """Read the observation format from a file of weights. Return None if it is unknown until the import."""
        try:
            given = read_tensor_header(Path(self.weights or "")).get("observations")
        except UserError:
            return DEFAULT_OBSERVATIONS if self.text.endswith(".pth") else None
        return Observations(**given) if given else DEFAULT_OBSERVATIONS

    def spec(self, where: str, as_backbone: bool) -> ForeignSpec:
        """Build the spec, hashing any code and weight files. `where` is the arguments' config key, for errors."""
        if self.timm_name is not None:
            return self._timm(self.timm_name, where, as_backbone)
        if self.weights:
            return self._stored(self.weights, where)
        file, function = split_reference(self.text)
        if not function:
            role = "backbone" if as_backbone else "encoder"
            raise UserError(f"Name the function that builds the {role}, as {file}:function.")
        arguments = checked_arguments(file, function, self.arguments, where)
        return ForeignSpec(kind="function", name=function, content=code_hash(file), arguments=arguments)

    def _timm(self, name: str, where: str, as_backbone: bool) -> ForeignSpec:
        arguments = as_typed(self.arguments)
        if "in_chans" in arguments:
            raise UserError(f"{where} cannot set in_chans: `frames` says how a timm model takes a stack.")
        # An untrained backbone need not take RGB, so by default it takes the stack as channels, in one cheap pass.
        frames = arguments.pop("frames", "channels" if as_backbone and not self.starts_trained else "apart")
        if frames not in ("apart", "channels"):
            raise UserError(f"In {where}: {unknown_name('value of frames', str(frames), ['apart', 'channels'])}")
        if frames == "apart":  # hash img_size, since releases up to 0.3 may have used another size
            arguments |= {"frames": frames, "img_size": arguments.get("img_size") or "auto"}
        # A spec without `pretrained` uses timm's weights unless it has `checkpoint_path`, so only False is recorded.
        usual = "checkpoint_path" not in arguments and (_names_weights(name) or not as_backbone)
        if not arguments.pop("pretrained", usual):
            arguments["pretrained"] = False
        named = (value for key, value in leaves(arguments).items() if key.endswith(("checkpoint_path", ".file")))
        files = [sha256_of(_existing(Path(str(value)))) for value in named]
        # Change `content`, and so the file name, to avoid reusing two kinds of faulty result. Release 0.1 scored only
        # PiT's class token. Release 0.2 could use random weights in place of `pretrained_cfg_overlay.file`.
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
    """Whether a timm name selects weights, by a tag (`resnet18.a1_in1k`) or a source (`hf-hub:owner/model`)."""
    return "." in timm_name or ":" in timm_name


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise UserError(f"There is no encoder at {file}.")
    return file


def _function_of(file: Path) -> str | None:
    try:
        kind, _, name = read_tensor_header(file).get("backbone", "").partition(":")
    except UserError:  # the authors' checkpoint format, or a damaged file that the import job will report
        return None
    return name if kind == "function" else None
