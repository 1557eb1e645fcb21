"""An entry of `datasets`, and the specs of its files. A data set's name and location are never hashed."""

from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from atari_pb.catalogue.layouts import AGENTS_LAYOUT, EPISODE_LAYOUTS, LAYOUTS
from atari_pb.specs.fields import ByName, Count, Maybe, Section, Share, one_of
from atari_pb.specs.jobs import Checkpoint, ReferenceSpec, Spec, TeacherSpec
from atari_pb.specs.site import is_folder

OBSERVATION_NAMES = ("observation", "observations", "obs", "stack", "frames", "state")
"""A user's function is a policy, and not a builder of one, if its first parameter has one of these names."""
Kind = Literal["replay", "episodes", "agents", "policy"]
_SETTINGS: dict[Kind, tuple[str, ...]] = {
    "replay": ("layout", "location"),
    "episodes": ("layout", "location", "rows", "actions"),
    "agents": ("layout", "location", "epsilon", "normalisers"),
    "policy": ("policy", "arguments", "actions", "epsilon", "normalisers"),
}


def _as_text(location: object) -> object:
    """Convert a location to a string, since YAML reads a folder named 2024 as a number."""
    return str(location) if type(location) is int or isinstance(location, PurePath) else location


class Dataset(Section):
    layout: Maybe[Annotated[str, one_of("layout", (*LAYOUTS, *EPISODE_LAYOUTS, AGENTS_LAYOUT))]] = None
    """The layout of the data set's files, such as `npz` or `minari`."""
    location: Maybe[Annotated[str, BeforeValidator(_as_text)]] = None
    """The folder or URL of the files."""
    policy: Maybe[str] = None
    """The `FILE.py:FUNCTION` that builds a demonstrator to record, instead of reading files."""
    arguments: ByName[Any] = {}  # noqa: RUF012
    """The arguments of the `policy` function."""
    rows: Maybe[Count] = None
    """The largest number of transitions used from each game."""
    actions: Maybe[Annotated[str, one_of("action set", ("minimal", "full"))]] = None
    """The action set that actions index, `minimal` or `full`. Required if the files fit both."""
    epsilon: Maybe[Share] = None
    """The demonstrator's probability of a random action while it is recorded."""
    normalisers: Maybe[Annotated[str, one_of("normalisers", ("paper", "player"))]] = None
    """The reference scores that normalise its games: the paper's (`paper`), or the demonstrator's (`player`)."""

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
        """Published agents default to their own scores, which in some games are far from the paper's reference."""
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
    """A range of one game's transitions, numbered across all its episode files."""

    step = "import_episodes"
    game: str
    layout: str
    content: str
    """The hash of the files up to the one that holds the last of these transitions."""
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
    """The hash of the URL, since planning does not contact servers."""


class Player(Section):
    """A demonstrator: a user's function, or a DQN checkpoint if `function` is None."""

    content: str
    """The hash of the code and the local modules that it imports, or of the checkpoint, or of its download."""
    function: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012
    actions: str | None = None
    loaded: str | None = None
    """An identifier of the function's behaviour, set once that differs from the behaviour first recorded."""


class PolicySpec(TeacherSpec):
    step = "record_policy"
    player: Player


class PlayerReferenceSpec(ReferenceSpec):
    player: Player
    run: int


DATASET_SLICE_SPECS = (ImportSpec, PolicySpec)
