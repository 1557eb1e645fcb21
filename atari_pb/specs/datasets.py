"""An entry of `datasets`, and the specs of its files. A data set's name and location are never hashed."""

from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from atari_pb.catalogue.layouts import AGENTS_LAYOUT, EPISODE_LAYOUTS, LAYOUTS
from atari_pb.specs.fields import ByName, Count, Maybe, Section, Share, one_of
from atari_pb.specs.jobs import Checkpoint, ReferenceSpec, Spec, TeacherSpec
from atari_pb.specs.site import is_folder

OBSERVATION_NAMES = ("observation", "observations", "obs", "stack", "frames", "state")
"""If a user's function has one of these as its first parameter, it is the policy itself, and not a policy factory."""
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
    """The action set that the data uses: `minimal` or `full`. Required if the stored actions fit both sets."""
    epsilon: Maybe[Share] = None
    """The demonstrator's probability of a random action while it is recorded."""
    normalisers: Maybe[Annotated[str, one_of("normalisers", ("paper", "player"))]] = None
    """The scores that normalise this data set's games: the paper's (`paper`), or the demonstrator's (`player`)."""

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
        """Published agents are normalised by their own scores by default, since some are far from the paper's."""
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
    """The observation and action spaces of a user's environment, which depend on its entry in `environments`."""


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
    """The hash of the function's code and local imports. For a DQN checkpoint, the hash of its file or download."""
    function: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012
    actions: str | None = None
    loaded: str | None = None
    """An identifier of the function's behaviour, or None while the behaviour is the same as when first recorded."""


class PolicySpec(TeacherSpec):
    step = "record_policy"
    player: Player


class PlayerReferenceSpec(ReferenceSpec):
    player: Player
    run: int


DATASET_SLICE_SPECS = (ImportSpec, PolicySpec)
