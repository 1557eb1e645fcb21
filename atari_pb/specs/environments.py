"""An entry of `environments`, and the properties that a test run of the environment finds."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from atari_pb.specs.fields import Count, Duration, Interval, Length, Maybe, Pair, Real, Section
from atari_pb.specs.protocol import Arguments
from atari_pb.specs.task import Observations

Side = Annotated[Count, Field(ge=8, le=1024)]
SKIPPED_EPISODES = 100
"""If an environment takes no seed, each copy skips a random number of episodes (fewer than this) so they differ."""
_NAMED_IF_SET = ("modules", "axes", "newest", "black", "whole_actions", "seeding")


def _square(size: Any) -> Any:
    return [size, size] if str(size).isdecimal() else size


def _in_order(scores: Any) -> Any:
    named = isinstance(scores, dict) and scores.keys() == {"random", "reference"}
    return [scores["random"], scores["reference"]] if named else scores


class Environment(Section):
    id: Maybe[str] = None
    """The environment's Gymnasium id. `MODULE:ID` first imports the module that registers it."""
    make: Maybe[str] = None
    """The `FILE.py:FUNCTION` that returns the environment, instead of an `id`."""
    arguments: Arguments = {}  # noqa: RUF012
    """The arguments of the `make` function, or of `gymnasium.make`."""
    key: Annotated[Maybe[str], BeforeValidator(lambda key: str(key) if isinstance(key, int) else key)] = None
    """The key of the image, where an observation has several. Dots join nested keys, as in `pixels.top`."""
    axes: Maybe[str] = None
    """The image's axes, where they are ambiguous: `h` and `w`, with `c` for colour and `t` for time, as in `thw`."""
    pixel_range: Maybe[Interval] = None
    """The pixel values of black and white, if they are not clearly 0 and 255, or 0 and 1."""
    render: bool = False
    """Whether images come from `render()` even if the observations seem to contain an image."""
    allow_ale: bool = False
    """Whether this entry may create its own Atari environment, instead of using Atari-PB's version of the game."""
    size: Annotated[Maybe[Pair[Side]], BeforeValidator(_square)] = None
    """A frame's side, or its height and width. `size`, `stack` and `colour` default to the encoder's input format."""
    stack: Maybe[Annotated[Count, Field(le=64)]] = None
    """The number of stacked frames in an observation."""
    colour: Maybe[bool] = None
    """Whether frames are in colour."""
    action_repeat: Length = 1
    """The number of environment steps for which each action is repeated."""
    max_steps: Maybe[Count] = None
    """An episode is cut off after this many actions. Empty means `emulator.max_steps`."""
    clip_rewards: bool = False
    """Whether rewards are clipped to their sign for learning."""
    normalisers: Annotated[Maybe[Pair[Real]], BeforeValidator(_in_order)] = None
    """The scores that are normalised to 0 and 1. If empty, the environment's scores are reported raw."""
    timeout_seconds: Annotated[Duration, Field(le=10**6)] = 60
    """The time limit for starting, resetting or stepping the environment."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.id) == bool(self.make):
            raise ValueError("needs either `id: GYMNASIUM_ID` or `make: FILE.py:FUNCTION`")
        if self.make and not self.make.rpartition(":")[0].endswith(".py"):
            raise ValueError("write `make` as FILE.py:FUNCTION")
        if self.axes and "".join(sorted(self.axes)) not in ("hw", "chw", "htw", "chtw"):
            raise ValueError("`axes` should have h and w, and may have c and t, once each")
        if self.render and self.key:
            raise ValueError("has both `key` and `render: true`, and its images can come from only one")
        if self.normalisers and self.normalisers[0] >= self.normalisers[1]:
            raise ValueError("`normalisers` should be a random agent's score, and then a higher one")
        return self

    def observations(self, usual: Observations) -> Observations:
        height, width = self.size or (usual.height, usual.width)
        channels = usual.channels if self.colour is None else 3 if self.colour else 1
        return Observations(
            stack=self.stack or usual.stack, channels=channels, height=height, width=width, padding=usual.padding
        )


class Tried(Section):
    """The facts that a job needs to run a user-supplied environment."""

    entry: Environment
    observations: Observations
    code: str = ""
    """The hash of the function's file and its local modules."""
    modules: str = ""
    """The hash of the environment's other user code, such as the module that registers its id."""
    source: Literal["observation", "render"]
    key: str | None = None
    axes: str | None = None
    """The order of the image's axes, or None for a single grey or RGB image."""
    newest: int = -1
    """The index of a stack's newest frame."""
    black: int | float = 0
    white: int | float
    actions: int
    """The number of discrete actions, or the dimension of a continuous action."""
    continuous: bool
    whole_actions: bool = False
    """Whether the Box action space has an integer dtype."""
    repeats: bool
    """Whether the same seed and actions give the same episode."""
    seeding: Literal["reset", "argument", "skipping"] = "reset"
    """How copies are made to differ: by `reset`'s seed, by a `seed` argument, or by skipping episodes."""
    failure: str | None = None
    """The error from the environment's check, if it failed. Runs in this environment then fail with this error."""

    def content(self) -> dict[str, Any]:
        """Return the fields that are hashed into file names. The path of the user's file is not among them."""
        entry = self.entry.model_dump(include={"id", "arguments", "action_repeat", "clip_rewards"})
        function = (self.entry.make or "").rpartition(":")[2]
        unset = {name for name in _NAMED_IF_SET if getattr(self, name) == Tried.model_fields[name].default}
        own = self.model_dump(exclude={"entry", "code", "repeats", "failure", *unset})
        return own | entry | {"function": function}
