"""The whole config, typed. `config.yaml` holds the values and says what each means."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, create_model

from atari_pb.catalogue.methods import ATC_ARMS
from atari_pb.errors import unknown_name
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.ppo import Contrast
from atari_pb.specs.datasets import Dataset
from atari_pb.specs.fields import (
    AtLeastOne,
    Count,
    Few,
    Length,
    Maybe,
    Name,
    Natural,
    Pair,
    Positive,
    Section,
    Seed,
    Several,
    Share,
    Size,
    Table,
    check_name,
    one_of,
)
from atari_pb.specs.protocol import Augmentation, Backbone, Model, Play, Pretraining
from atari_pb.specs.site import Compute, Network
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.specs.validation import SettingError
from atari_pb.suites import DEFAULT_SUITE, TASKS, find_task
from atari_pb.suites.atari.presets import PRESETS

ORIGINS = ("download", "teacher", "record", "expert")
MOST_VARIANTS = 500


def _game_or_group(name: Any) -> str:
    group = str(name).lower().replace("-", "_")
    return group if group in DISTRIBUTIONS else find_task(str(name)).name


def _origin(name: Any) -> str:
    """`origin_named` checks it, once the data sets are known."""
    return str(name).strip().lower() if str(name).strip().lower() in ORIGINS else str(name).strip()


def _dataset_names(table: Any) -> Any:
    for name in table if isinstance(table, dict) else ():
        if check_name(name).lower() in ORIGINS:
            raise ValueError(f"{name} is a built-in origin. Give the data set another name")
    return {str(name): value for name, value in table.items()} if isinstance(table, dict) else table


def _by_game(table: Any) -> Any:
    return {_game_or_group(name): value for name, value in table.items()} if isinstance(table, dict) else table


GameList = Several[Annotated[str, BeforeValidator(_game_or_group)]]
Scenarios = AtLeastOne[Annotated[str, one_of("scenario", SCENARIOS)]]


def expand_groups(names: tuple[str, ...]) -> tuple[str, ...]:
    """In the catalogue's order, so that the order of a list changes nothing."""
    grouped = {name for name, task in DEFAULT_SUITE.tasks.items() if task.distribution in names}
    return tuple(name for name in TASKS if name in names or name in grouped)


def chosen_games(settings: "Settings", names: tuple[str, ...]) -> tuple[str, ...]:
    excluded = expand_groups(settings.games.exclude)
    return tuple(game for game in expand_groups(names) if game not in excluded)


def origin_named(settings: "Settings", name: str, key: str) -> str:
    """A built-in origin, or an entry of `datasets`. `key` is the setting that names it."""
    if (name := _origin(name)) not in (*ORIGINS, *settings.datasets):
        hint = unknown_name("origin", name, (*settings.datasets, *ORIGINS))
        raise SettingError(key, f"In {key}: {hint} A data set of your own needs an entry in `datasets`.")
    return name


class Games(Section):
    pretrain: GameList
    finetune: GameList
    exclude: GameList


class Variant(Section):
    methods: AtLeastOne[Name]
    scenarios: Scenarios = ("offline_bc",)
    overrides: Table[Any]


class ModeChange(Section):
    games: GameList
    methods: Maybe[Several[Name]]


class Emulator(Section):
    preset: Annotated[str, one_of("emulator preset", PRESETS)]
    max_steps: Count
    roms: Maybe[Path]


class Data(Network):
    origin: Annotated[Table[Annotated[str, BeforeValidator(_origin)]], BeforeValidator(_by_game)]
    last_checkpoints: AtLeastOne[Natural]
    exclude_runs: Annotated[Table[Several[Count]], BeforeValidator(_by_game)]


class Teacher(Section):
    epsilon: Pair[Share]
    last_checkpoint: Count


class Expert(Section):
    rows: Count
    model: Table[Any]
    rainbow: Table[Any]


class Record(Section):
    runs: Count
    steps_per_checkpoint: Count
    last_checkpoint: Few
    rows: Count


class HeldOut(Section):
    run: Count
    checkpoint: Natural
    rows: Count


class Pretrain(Pretraining):
    dataset: Maybe[Name] = None
    seeds: AtLeastOne[Seed]
    runs: AtLeastOne[Count]
    checkpoints: AtLeastOne[Natural]
    rows: Count
    held_out: Maybe[HeldOut]
    checks: Size


class AtcSettings(Section):
    games: GameList
    arms: Several[Annotated[str, one_of("arm", ATC_ARMS)]]
    objectives: Several[Name]
    multi_game: Maybe[Name]
    wide_backbone: Backbone
    atc_updates: Count
    rival_updates: Count
    online: Contrast
    overrides: Table[Any]


class Report(Section):
    bootstrap_reps: Size
    far_ood_normalisers: Annotated[str, one_of("normalisers", ("paper", "expert"))]
    held_action_episodes: Few
    probe_rows: Annotated[Count, Field(ge=20)]


class Paths(Section):
    results: Path
    data: Maybe[Path]


class Jobs(Section):
    threads: Length
    gpus_per_pretraining: Length
    nodes_per_pretraining: Length
    per_gpu: Length
    downloads: Length
    needs_gpu: bool


class Cluster(Section):
    account: Maybe[str]
    partition: Maybe[str]
    gpu_partition: Maybe[str]
    longest_minutes: Count
    most_memory_mb: Maybe[Count] = None
    ask_for_limits: bool = True
    tflops: Annotated[Positive, Field(ge=0.01)] = 30.0
    download_on_login_node: bool


class SharedSettings(Section):
    """All but the scenarios' own sections, which `Scenario.settings_in` reads."""

    scale: str
    methods: AtLeastOne[Name]
    baselines: Several[Name]
    scenarios: Scenarios
    seeds: AtLeastOne[Seed]
    games: Games
    ablations: Several[Name]
    variants: Annotated[Table[Variant], Field(max_length=MOST_VARIANTS)]
    mode_change: ModeChange
    emulator: Emulator
    data: Data
    datasets: Annotated[Table[Dataset], BeforeValidator(_dataset_names)] = {}  # noqa: RUF012
    teacher: Teacher
    expert: Expert
    record: Record
    model: Model
    augmentation: Augmentation
    pretrain: Pretrain
    method_settings: Table[Table[Any]]
    play: Play
    atc_study: AtcSettings
    report: Report
    paths: Paths
    compute: Compute
    jobs: Jobs
    cluster: Cluster


if TYPE_CHECKING:
    Settings = SharedSettings
else:
    Settings = create_model(
        "Settings",
        __base__=SharedSettings,
        **{name: (scenario.section, Field({}, validate_default=True)) for name, scenario in SCENARIOS.items()},
    )
