"""An entry of `datasets`, and what makes the files of such a data set. Its name and location are in no hash."""

from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from atari_pb.catalogue.layouts import AGENTS_LAYOUT, EPISODE_LAYOUTS, LAYOUTS
from atari_pb.specs.fields import ByName, Count, Maybe, Section, Share, one_of
from atari_pb.specs.jobs import Checkpoint, ReferenceSpec, Spec, TeacherSpec
from atari_pb.specs.site import is_folder

OBSERVATION_NAMES = ("observation", "observations", "obs", "stack", "frames", "state")
"""A user's function whose first parameter has one of these names is the policy itself, and does not build one."""
Kind = Literal["replay", "episodes", "agents", "policy"]
_SETTINGS: dict[Kind, tuple[str, ...]] = {
    "replay": ("layout", "location"),
    "episodes": ("layout", "location", "rows", "actions"),
    "agents": ("layout", "location", "epsilon", "normalisers"),
    "policy": ("policy", "arguments", "actions", "epsilon", "normalisers"),
}


def _as_text(location: object) -> object:
    """A location as text. YAML reads the folder 2024 as a number."""
    return str(location) if type(location) is int or isinstance(location, PurePath) else location


class Dataset(Section):
    layout: Maybe[Annotated[str, one_of("layout", (*LAYOUTS, *EPISODE_LAYOUTS, AGENTS_LAYOUT))]] = None
    """How its files are laid out, such as `npz` or `minari`."""
    location: Maybe[Annotated[str, BeforeValidator(_as_text)]] = None
    """The folder or the URL that has them."""
    policy: Maybe[str] = None
    """The `FILE.py:FUNCTION` that builds a player to record, in place of files."""
    arguments: ByName[Any] = {}  # noqa: RUF012
    """What that function is given."""
    rows: Maybe[Count] = None
    """The most that are used of each game."""
    actions: Maybe[Annotated[str, one_of("action set", ("minimal", "full"))]] = None
    """Whether actions are numbered in the game's `minimal` set or in the `full` one. Files that fit both must say."""
    epsilon: Maybe[Share] = None
    """A recorded player's chance of a random action."""
    normalisers: Maybe[Annotated[str, one_of("normalisers", ("paper", "player"))]] = None
    """Whose scores normalise its games: the `paper`'s, or the `player`'s own."""

    @property
    def kind(self) -> Kind:
        if self.policy:
            return "policy"
        return "agents" if self.layout == AGENTS_LAYOUT else "replay" if self.layout in LAYOUTS else "episodes"

    @property
    def is_recorded_here(self) -> bool:
        return self.kind in ("agents", "policy")

    @property
    def normalised_by_player(self) -> bool:
        """The published agents play some games many times better or worse than the paper's reference."""
        return (self.normalisers or ("player" if self.kind == "agents" else "paper")) == "player"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if not (self.policy or (self.layout and self.location)):
            raise ValueError("needs a layout and a location, or a policy")
        if stray := [key for key in self.model_dump(exclude_defaults=True) if key not in _SETTINGS[self.kind]]:
            raise ValueError(f"`{stray[0]}` does not go with {self.layout if not self.policy else 'a policy'}")
        if self.policy and not self.policy.rpartition(":")[0].endswith(".py"):
            raise ValueError("write the policy as FILE.py:FUNCTION")
        if self.location and not is_folder(self.location):
            if self.kind == "episodes":
                raise ValueError(f"{self.layout} files are read from a folder. Copy them to one")
            if self.kind == "agents" and not self.location.lower().startswith(("http://", "https://")):
                raise ValueError("give a folder, or a bucket as https://storage.googleapis.com/BUCKET/PREFIX")
        return self


class ImportSpec(Spec):
    """Rows of one game's files of episodes, counted through all of them."""

    step = "import_episodes"
    game: str
    layout: str
    content: str
    """The hash of the files up to the last of these rows."""
    first_row: int = 0
    rows: int
    actions: str | None = None
    environment: str | None = Field(None, exclude_if=lambda content: content is None)
    """The observations and the actions of a user's environment, which its entry may change."""


class AgentDownloadSpec(Spec):
    step = "download_agent"
    game: str
    run: int
    checkpoint: Checkpoint
    source: str
    """The hash of the URL. Planning asks no server what it holds."""


class Player(Section):
    """A user's function, or without one a DQN checkpoint."""

    content: str
    """The hash of the code and the local modules that it imports, or of the checkpoint, or of its download."""
    function: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012
    actions: str | None = None
    loaded: str | None = None
    """The name of what the function does, once that is not what it first did."""


class PolicySpec(TeacherSpec):
    step = "record_policy"
    player: Player


class PlayerReferenceSpec(ReferenceSpec):
    player: Player
    run: int


DATASET_SLICE_SPECS = (ImportSpec, PolicySpec)
