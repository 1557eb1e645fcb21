"""The whole config, typed. `config.yaml` holds the values and says what each means."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from atari_pb.catalogue.methods import ATC_ARMS, SCENARIOS
from atari_pb.specs.fields import (
    AtLeastOne,
    Count,
    Maybe,
    Name,
    Natural,
    Pair,
    Section,
    Several,
    Share,
    Table,
    one_of,
)
from atari_pb.specs.protocol import PPO, Augmentation, Backbone, Cloning, Contrast, Model, Play, Pretraining, Rainbow
from atari_pb.specs.site import Compute, Network
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.suites.atari.games import GAMES, find_game
from atari_pb.suites.atari.presets import PRESETS

ORIGINS = ("download", "teacher", "record", "expert")


def _game_or_group(name: Any) -> str:
    group = str(name).lower().replace("-", "_")
    return group if group in DISTRIBUTIONS else find_game(str(name)).name


def _by_game(table: Any) -> Any:
    return {_game_or_group(name): value for name, value in table.items()} if isinstance(table, dict) else table


GameList = Several[Annotated[str, BeforeValidator(_game_or_group)]]
Scenarios = AtLeastOne[Annotated[str, one_of("scenario", SCENARIOS)]]


def expand_groups(names: tuple[str, ...]) -> tuple[str, ...]:
    """In the catalogue's order, so that the order of a list changes nothing."""
    return tuple(game.name for game in GAMES.values() if game.name in names or game.distribution in names)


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
    origin: Annotated[Table[Annotated[str, one_of("origin", ORIGINS)]], BeforeValidator(_by_game)]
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
    last_checkpoint: Natural
    rows: Count


class HeldOut(Section):
    run: Count
    checkpoint: Natural
    rows: Count


class Pretrain(Pretraining):
    seeds: AtLeastOne[Natural]
    runs: AtLeastOne[Count]
    checkpoints: AtLeastOne[Natural]
    rows: Count
    held_out: Maybe[HeldOut]
    checks: Count


class OfflineBC(Cloning):
    runs: AtLeastOne[Count]
    rows: Count
    augmentation: Table[Any]


class OnlineRL(Rainbow):
    augmentation: Table[Any]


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
    bootstrap_reps: Count
    far_ood_normalisers: Annotated[str, one_of("normalisers", ("paper", "expert"))]
    held_action_episodes: Natural
    probe_rows: Annotated[Count, Field(ge=20)]


class Paths(Section):
    results: Path
    data: Maybe[Path]


class Jobs(Section):
    threads: Count
    gpus_per_pretraining: Count
    nodes_per_pretraining: Count
    per_gpu: Count
    downloads: Count
    needs_gpu: bool


class Cluster(Section):
    account: Maybe[str]
    partition: Maybe[str]
    gpu_partition: Maybe[str]
    longest_minutes: Count
    download_on_login_node: bool


class Settings(Section):
    scale: str
    methods: AtLeastOne[Name]
    baselines: Several[Name]
    scenarios: Scenarios
    seeds: AtLeastOne[Natural]
    games: Games
    ablations: Several[Name]
    variants: Table[Variant]
    mode_change: ModeChange
    emulator: Emulator
    data: Data
    teacher: Teacher
    expert: Expert
    record: Record
    model: Model
    augmentation: Augmentation
    pretrain: Pretrain
    method_settings: Table[Table[Any]]
    offline_bc: OfflineBC
    online_rl: OnlineRL
    online_ppo: PPO
    play: Play
    atc_study: AtcSettings
    report: Report
    paths: Paths
    compute: Compute
    jobs: Jobs
    cluster: Cluster
