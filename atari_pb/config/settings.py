"""The schema of the config. `config.yaml` holds the values, and the field docstrings become docs/settings.md."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from atari_pb.catalogue.methods import ATC_ARMS
from atari_pb.config.names import (
    ENVIRONMENTS,
    ORIGINS,
    by_game,
    dataset_names,
    environment_names,
    expand_groups,
    game_or_group,
    games_only,
    origin_table,
    tidy_origin,
)
from atari_pb.errors import UserError, unknown_name
from atari_pb.registry import Registry
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.ppo import PPO, Contrast
from atari_pb.specs.datasets import Dataset
from atari_pb.specs.environments import Environment
from atari_pb.specs.fields import (
    AtLeastOne,
    ByName,
    Count,
    Few,
    Length,
    Maybe,
    Name,
    Natural,
    NonNegative,
    Pair,
    Positive,
    Section,
    Seed,
    Several,
    Share,
    Size,
    one_of,
)
from atari_pb.specs.protocol import Augmentation, Backbone, Model, Play, Pretraining
from atari_pb.specs.site import Compute, Network, auto_as_nothing
from atari_pb.specs.validation import SettingError, overridden
from atari_pb.suites import SUITES

MOST_VARIANTS = 500
STUDY_SECTIONS: Registry[type[Section]] = Registry(
    atc_control="atari_pb.config.atc_sections:ControlStudy",
    atc_first_person="atari_pb.config.atc_sections:FirstPersonStudy",
)
"""Optional sections. A config that predates one of these studies still works for everything else."""


GameList = Several[Annotated[str, BeforeValidator(game_or_group)]]
Scenarios = AtLeastOne[Annotated[str, one_of("scenario", SCENARIOS)]]


def chosen_games(settings: "Settings", names: tuple[str, ...]) -> tuple[str, ...]:
    excluded = expand_groups(settings.games.exclude)
    return tuple(game for game in expand_groups(names) if game not in excluded)


def origin_named(settings: "Settings", name: str, key: str) -> str:
    """Validate an origin (data source): a built-in one, or an entry of `datasets`. `key` is cited in errors."""
    if (name := tidy_origin(name)) not in (*ORIGINS, *settings.datasets):
        hint = unknown_name("origin", name, (*settings.datasets, *ORIGINS))
        raise SettingError(key, f"In {key}: {hint} A data set of your own needs an entry in `datasets`.")
    return name


class Games(Section):
    pretrain: GameList
    """The games to pre-train on: names, or the groups `id`, `near_ood` and `far_ood`."""
    finetune: GameList
    """The games to fine-tune and evaluate on: names, or the groups `id`, `near_ood` and `far_ood`."""
    exclude: GameList
    """Games to leave out of both `pretrain` and `finetune`."""


class Variant(Section):
    methods: AtLeastOne[Name]
    """The methods that the variant reruns."""
    scenarios: Scenarios = ("offline_bc",)
    """The scenarios in which the variant's methods are rerun."""
    overrides: ByName[Any]
    """The settings that the variant changes."""


class Limit(Section):
    methods: Maybe[AtLeastOne[Name]] = None
    """The methods to run. Empty means all. Setting the top-level `methods` removes a limit that the scale set."""
    games: Maybe[GameList] = None
    """The games to run. Empty means all. Setting `games.finetune` removes a limit that the scale set."""
    seeds: Maybe[AtLeastOne[Seed]] = None
    """The seeds to run. Empty means all. Setting the top-level `seeds` removes a limit that the scale set."""


class ModeChange(Section):
    games: GameList
    """Pre-training games that are also fine-tuned in a game mode that pre-training did not see."""
    methods: Maybe[Several[Name]]
    """The methods that are fine-tuned in the unseen game modes. Empty means all methods."""


class Emulator(Section):
    preset: Annotated[str, one_of("emulator preset", [name for suite in SUITES.values() for name in suite.presets])]
    """The emulator's preset: `atari_pb` (the paper's evaluation), `dopamine` (how DQN Replay was recorded), `atc`
    or `atari100k`. DMControl has `faithful` and `fast`."""
    max_steps: Count
    """An episode is cut off after this many steps."""
    roms: Maybe[Path]
    """A folder of `<game>.bin` ROMs to use in place of ale-py's ROMs."""


class Data(Network):
    origin: Annotated[
        ByName[Annotated[str, BeforeValidator(tidy_origin)]], BeforeValidator(by_game), BeforeValidator(origin_table)
    ]
    """The data source of each distribution or game: `download`, `open`, `teacher`, `record`, `expert`, or an entry
    of `datasets`. A single name applies to all games."""
    last_checkpoints: AtLeastOne[Natural]
    """The candidates for a data run's last checkpoint. The first that exists and has enough transitions is used."""
    exclude_runs: Annotated[ByName[Several[Count]], BeforeValidator(by_game)]
    """The data runs (training logs of the recording agents) to leave out, by game."""


class OpenData(Section):
    rows: Count
    """The minimum number of transitions in an action log. A job that needs fewer uses the start of the log."""
    temperature: Positive
    """The softmax temperature of the demonstrator's policy while an action log is recorded."""
    seed: Natural
    """The seed of the demonstrator's training."""
    width: Size
    """The width of the demonstrator's two hidden layers."""
    ppo_by_game: Annotated[ByName[ByName[Any]], BeforeValidator(games_only)]
    """Overrides of `ppo` for individual games. They apply only to a game's default mode."""
    ppo: PPO

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if self.ppo.lstm:
            raise UserError("open_data.ppo.lstm must be false: the demonstrator sees all of the console's memory.")
        for game, changes in self.ppo_by_game.items():
            overridden(self.ppo, changes, f"open_data.ppo_by_game.{game}")
        return self


class Teacher(Section):
    epsilon: Pair[Share]
    """The scripted teacher's probability of a random action, at checkpoint 0 and at the last checkpoint."""
    last_checkpoint: Count
    """The checkpoint at which the teacher's probability of a random action reaches its final value."""


class Expert(Section):
    rows: Count
    """The number of demonstration transitions, taken from the end of the expert's training."""
    model: ByName[Any]
    """Overrides of `model` for the expert."""
    rainbow: ByName[Any]
    """Overrides of `online_rl` for the expert."""


class Record(Section):
    runs: Count
    """The number of Rainbow agents that are trained to record data, in each game whose `data.origin` is `record`."""
    steps_per_checkpoint: Count
    """The number of steps between checkpoints. Logging of checkpoint n starts at step `n * steps_per_checkpoint`."""
    last_checkpoint: Few
    """Training ends after this checkpoint."""
    rows: Count
    """The number of transitions logged at each checkpoint."""


class HeldOut(Section):
    run: Count
    """The data run on which the held-out loss is measured. Leave `held_out` empty to skip this measurement."""
    checkpoint: Natural
    """The checkpoint that the held-out transitions come from."""
    rows: Count
    """The number of held-out transitions in each game."""


class Pretrain(Pretraining):
    dataset: Maybe[Name] = None
    """A data set to pre-train on, in place of `data.origin`. Fine-tuning still follows `data.origin`."""
    seeds: AtLeastOne[Seed]
    """The seeds of pre-training. Each seed gives one encoder per method."""
    runs: AtLeastOne[Count]
    """The data runs to pre-train on. A data run is the training log of one recording agent."""
    checkpoints: AtLeastOne[Natural]
    """The checkpoints (stages of training) to take from each data run, numbered from 0 like DQN Replay's files."""
    rows: Count
    """The number of transitions taken from the start of each checkpoint."""
    held_out: Maybe[HeldOut]
    checks: Size
    """The number of times that pre-training measures the held-out loss and the features' effective rank."""


class AtcSettings(Section):
    games: GameList
    """The games of the ATC study."""
    arms: Several[Annotated[str, one_of("arm", ATC_ARMS)]]
    """The agents that are trained online, from scratch."""
    objectives: Several[Name]
    """The objectives that each pre-train an encoder on one game. The encoder is then frozen for RL."""
    multi_game: Maybe[Name]
    """The objective that is also pre-trained on several games. Empty means none."""
    wide_backbone: Backbone
    """The backbone of the wider multi-game encoder."""
    atc_updates: Count
    """The number of pre-training updates for `atc_residual`."""
    rival_updates: Count
    """The number of pre-training updates for every objective other than `atc_residual`."""
    shift_chances: Several[Share] = ()
    """Random-shift probabilities to compare. If `objectives` has `atc_residual`, it is pre-trained with each."""
    online: Contrast
    overrides: ByName[Any]
    """Overrides of the main settings, for this study only."""


class Report(Section):
    bootstrap_reps: Size
    """The number of bootstrap resamples for the confidence intervals in the paper's figures."""
    name: Maybe[Name] = None
    """If set, the report is written to `reports/NAME/` in the results folder, and the main report is unchanged."""
    encoder_luck: Pair[NonNegative] = (0.007, 0.077)
    """Two assumed [standard deviations](reports.md#statistics) of scores between one method's encoders: the first
    for an effect shared by all games, the second for an effect in each game."""
    far_ood_normalisers: Annotated[str, one_of("normalisers", ("paper", "expert"))]
    """The scores that normalise the Far-OOD games: the paper's (`paper`), or your trained expert's (`expert`)."""
    normalisers: Annotated[str, one_of("normalisers", ("data", "human"))] = "data"
    """The scores that normalise Atari games: the demonstrator's (`data`), or the standard human scores (`human`)."""
    held_action_episodes: Few
    """The number of evaluation episodes of each constant-action policy. 0 skips these policies."""
    probe_rows: Annotated[Count, Field(ge=20)]
    """The number of demonstration transitions per game that the probes use."""


class Paths(Section):
    results: Path
    """The folder for encoders, runs and reports."""
    data: Maybe[Path]
    """The folder for downloads and slices (files of transitions). Empty means the results folder."""


class Jobs(Section):
    threads: Length
    """The number of CPU cores for each training job."""
    gpus_per_pretraining: Length
    """The number of GPUs per machine that a pre-training job uses."""
    nodes_per_pretraining: Length
    """The number of machines that a pre-training job uses, under SLURM."""
    per_gpu: Length
    """The number of jobs that run at once on each of this machine's GPUs."""
    runs_per_job: Annotated[Maybe[Annotated[Count, Field(le=256)]], BeforeValidator(auto_as_nothing)] = None
    """The number of runs on a frozen encoder that [share a job](machines.md#runs-in-step). `auto` fills the device."""
    downloads: Length
    """The number of parallel downloads."""
    needs_gpu: bool
    """Whether to refuse to train without a GPU."""
    fork_server: bool = False
    """Whether jobs fork from a process that has imported torch, which saves about two seconds a job. Linux only."""
    notices: bool = True
    """Whether Snakemake announces each job. If not, one line shows the progress."""


class Cluster(Section):
    account: Maybe[str]
    """The SLURM account. Empty means the cluster's default."""
    partition: Maybe[str]
    """The SLURM partition. Empty means the cluster's default."""
    gpu_partition: Maybe[str]
    """The partition for jobs that need a GPU. Empty means the same as `partition`."""
    longest_minutes: Count
    """The longest time that a job requests. A job that runs out of time resumes from its saved state."""
    most_memory_mb: Maybe[Count] = None
    """The most memory that a job asks for."""
    ask_for_limits: bool = True
    """Whether requests are also capped at the partition's limits, which are read from `scontrol`."""
    tflops: Annotated[Positive, Field(ge=0.01)] = 30.0
    """The sustained TFLOP/s of one GPU, from which time requests are estimated."""
    gpu_memory_gb: Positive = 40.0
    """The memory of one GPU. `jobs.runs_per_job: auto` uses it to decide how many runs share a job."""
    download_on_login_node: bool
    """Whether downloads stay on the login node, for clusters whose other nodes have no network."""


class SharedSettings(Section):
    """All settings except the sections that scenarios and studies register."""

    scale: str
    """The size of the experiment: the name of a preset in `scales/`, or `paper` for the full protocol."""
    takes: Maybe[str] = None
    """The scale's expected run time, as text. The workflow prints it at the start. It assumes no overrides."""
    version: Maybe[Count] = None
    """The protocol version, for a scale with a fixed protocol. Reports show it, and list any changed settings."""
    methods: AtLeastOne[Name]
    """The methods that are compared."""
    baselines: Several[Name]
    """Methods that are added for comparison whenever `methods` includes a user-supplied method.
    At the scale `open`, they use their [shipped encoders](open.md#the-encoders)."""
    scenarios: Scenarios
    """The ways to learn a policy, such as `offline_bc` or `online_rl`. Each has a config section of the same name."""
    seeds: AtLeastOne[Seed]
    """The seeds of fine-tuning."""
    games: Games
    limits: ByName[Limit] = {}  # noqa: RUF012
    """Restrictions of a scenario or variant to some methods, games or seeds."""
    ablations: Several[Name]
    """The names of the entries of `variants` to run."""
    variants: Annotated[ByName[Variant], Field(max_length=MOST_VARIANTS)]
    """Reruns of some methods with other settings, by name."""
    mode_change: ModeChange
    emulator: Emulator
    data: Data
    datasets: Annotated[ByName[Dataset], BeforeValidator(dataset_names)] = {}  # noqa: RUF012
    """[Data of your own](datasets.md), by name."""
    environments: Annotated[ByName[Environment], BeforeValidator(environment_names)] = Field(
        {}, exclude_if=lambda entries: not entries
    )
    """[Environments of your own](environments.md), by name."""
    open_data: OpenData | None = None
    teacher: Teacher
    expert: Expert
    record: Record
    model: Model
    augmentation: Augmentation
    pretrain: Pretrain
    method_settings: ByName[ByName[Any]]
    """[Each method's settings](extending.md#a-methods-settings), by name."""
    play: Play
    atc_study: AtcSettings
    report: Report
    paths: Paths
    compute: Compute
    jobs: Jobs
    cluster: Cluster

    @model_validator(mode="wrap")
    @classmethod
    def _with_environment_names(cls, values: Any, check: Callable[[Any], Self]) -> Self:
        entries = values.get("environments") if isinstance(values, dict) else None
        before = ENVIRONMENTS.set(tuple(map(str, entries)) if isinstance(entries, dict) else ())
        try:
            return check(values)
        finally:
            ENVIRONMENTS.reset(before)


if TYPE_CHECKING:
    Settings = SharedSettings
else:
    Settings = create_model(
        "Settings",
        __base__=SharedSettings,
        **{name: (scenario.section, Field({}, validate_default=True)) for name, scenario in SCENARIOS.items()},
        **{name: (section | None, None) for name, section in STUDY_SECTIONS.items()},
    )
