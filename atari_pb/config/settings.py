"""The whole config, typed. `config.yaml` holds the values, and the strings under the fields become docs/settings.md."""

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
    """A built-in origin, or an entry of `datasets`. `key` is the setting that names it."""
    if (name := tidy_origin(name)) not in (*ORIGINS, *settings.datasets):
        hint = unknown_name("origin", name, (*settings.datasets, *ORIGINS))
        raise SettingError(key, f"In {key}: {hint} A data set of your own needs an entry in `datasets`.")
    return name


class Games(Section):
    pretrain: GameList
    """The games to pre-train on: names, or the groups `id`, `near_ood` and `far_ood`."""
    finetune: GameList
    """The games to score, named in the same way."""
    exclude: GameList
    """Games to leave out of both lists."""


class Variant(Section):
    methods: AtLeastOne[Name]
    """The methods that the variant reruns."""
    scenarios: Scenarios = ("offline_bc",)
    """The scenarios that the variant reruns them in."""
    overrides: ByName[Any]
    """The settings that the variant changes."""


class Limit(Section):
    methods: Maybe[AtLeastOne[Name]] = None
    """The methods to run. Empty means all. A scale's limit is lifted once you set `methods`."""
    games: Maybe[GameList] = None
    """The games to run. Empty means all. A scale's limit is lifted once you set `games.finetune`."""
    seeds: Maybe[AtLeastOne[Seed]] = None
    """The seeds to run. Empty means all. A scale's limit is lifted once you set `seeds`."""


class ModeChange(Section):
    games: GameList
    """Pre-training games to fine-tune in another mode too."""
    methods: Maybe[Several[Name]]
    """The methods that are fine-tuned there. Empty means all of them."""


class Emulator(Section):
    preset: Annotated[str, one_of("emulator preset", [name for suite in SUITES.values() for name in suite.presets])]
    """The emulator's settings: `atari_pb` as in the paper's evaluation, `dopamine` as in the data, or `atc`
    or `atari100k`. DMControl has `faithful` and `fast`."""
    max_steps: Count
    """An episode is cut off after this many steps."""
    roms: Maybe[Path]
    """A folder of `<game>.bin` files to prefer to ale-py's."""


class Data(Network):
    origin: Annotated[
        ByName[Annotated[str, BeforeValidator(tidy_origin)]], BeforeValidator(by_game), BeforeValidator(origin_table)
    ]
    """The source of each distribution or game: `download`, `open`, `teacher`, `record`, `expert`, or a data set.
    A single name applies to all games."""
    last_checkpoints: AtLeastOne[Natural]
    """A run's last checkpoint is the first of these that is there and long enough."""
    exclude_runs: Annotated[ByName[Several[Count]], BeforeValidator(by_game)]
    """Runs of the data to leave out, by game."""


class OpenData(Section):
    rows: Count
    """The minimum number of transitions in an action log. Shorter slices use the start of a log."""
    temperature: Positive
    """The demonstrator's logits are divided by this while an action log is recorded."""
    seed: Natural
    """The seed of the demonstrator's training."""
    width: Size
    """The width of the demonstrator's two hidden layers."""
    ppo_by_game: Annotated[ByName[ByName[Any]], BeforeValidator(games_only)]
    """Overrides of `ppo` for individual games, in their usual mode."""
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
    """The checkpoint at which the teacher plays best."""


class Expert(Section):
    rows: Count
    """How many of the expert's last steps become demonstrations."""
    model: ByName[Any]
    """Overrides of `model` for the expert."""
    rainbow: ByName[Any]
    """Overrides of `online_rl` for the expert."""


class Record(Section):
    runs: Count
    """How many agents are trained in each game whose origin is `record`."""
    steps_per_checkpoint: Count
    """The number of steps between checkpoints. Checkpoint n is logged from n times this step."""
    last_checkpoint: Few
    """Training ends after this checkpoint."""
    rows: Count
    """How many steps are logged at each checkpoint."""


class HeldOut(Section):
    run: Count
    """The run of the data on which the held-out loss is measured. An empty `held_out` turns that off."""
    checkpoint: Natural
    """The checkpoint of that run."""
    rows: Count
    """The number of held-out transitions in each game."""


class Pretrain(Pretraining):
    dataset: Maybe[Name] = None
    """A data set to pre-train on, in place of `data.origin`. The demonstrations stay as they are."""
    seeds: AtLeastOne[Seed]
    """The seeds of pre-training. Each gives an encoder."""
    runs: AtLeastOne[Count]
    """The runs of the data to pre-train on."""
    checkpoints: AtLeastOne[Natural]
    """The checkpoints of each run, by the original bucket's file numbers, which start at 0."""
    rows: Count
    """How many transitions are taken from the start of each checkpoint."""
    held_out: Maybe[HeldOut]
    checks: Size
    """How many times the held-out loss and the effective rank are measured."""


class AtcSettings(Section):
    games: GameList
    """The games of the ATC study."""
    arms: Several[Annotated[str, one_of("arm", ATC_ARMS)]]
    """The agents that are trained online, from scratch."""
    objectives: Several[Name]
    """The objectives that are pre-trained on one game, and then frozen."""
    multi_game: Maybe[Name]
    """The objective that is also pre-trained on several games. Empty means none."""
    wide_backbone: Backbone
    """The backbone of the wider multi-game encoder."""
    atc_updates: Count
    """How many updates pre-train `atc_residual`."""
    rival_updates: Count
    """How many updates pre-train any other objective."""
    shift_chances: Several[Share] = ()
    """The shift probabilities with which `atc_residual` is also pre-trained, if it is among the objectives."""
    online: Contrast
    overrides: ByName[Any]
    """Where this study's settings differ from the main study's."""


class Report(Section):
    bootstrap_reps: Size
    """How many resamples the intervals of the paper's figures are made from."""
    name: Maybe[Name] = None
    """With a name, the report goes into `reports/NAME/` of the results, and leaves the main one alone."""
    encoder_luck: Pair[NonNegative] = (0.023, 0.0)
    """The [variation between one method's encoders](reports.md#statistics): shared by all games, and per game."""
    far_ood_normalisers: Annotated[str, one_of("normalisers", ("paper", "expert"))]
    """Whose scores normalise the Far-OOD games: the `paper`'s, or your own `expert`'s."""
    normalisers: Annotated[str, one_of("normalisers", ("data", "human"))] = "data"
    """The scores that normalise Atari games: the demonstrator's (`data`), or the usual `human` ones."""
    held_action_episodes: Few
    """The number of evaluation episodes of each constant-action policy. With 0, they are left out."""
    probe_rows: Annotated[Count, Field(ge=20)]
    """How many transitions of each game's demonstrations the probes use."""


class Paths(Section):
    results: Path
    """The folder that is written to."""
    data: Maybe[Path]
    """The folder for downloads and slices. Empty means the results folder."""


class Jobs(Section):
    threads: Length
    """The cores of each training job."""
    gpus_per_pretraining: Length
    """How many GPUs of one machine share a pre-training job."""
    nodes_per_pretraining: Length
    """How many machines share a pre-training job, under SLURM."""
    per_gpu: Length
    """How many jobs share one of this machine's GPUs."""
    runs_per_job: Annotated[Maybe[Annotated[Count, Field(le=256)]], BeforeValidator(auto_as_nothing)] = None
    """How many runs of a frozen encoder [share one job](machines.md#runs-in-step). `auto` fills the device."""
    downloads: Length
    """How many downloads run at a time."""
    needs_gpu: bool
    """Whether to refuse to train without a GPU."""
    fork_server: bool = False
    """Whether one process imports torch for all jobs, which saves each about two seconds. Linux only."""
    notices: bool = True
    """Whether Snakemake announces each job. If not, one line shows the progress."""


class Cluster(Section):
    account: Maybe[str]
    """The SLURM account. Empty means the cluster's default."""
    partition: Maybe[str]
    """The SLURM partition. Empty means the cluster's default."""
    gpu_partition: Maybe[str]
    """The partition for jobs that need a GPU. Empty means the same one."""
    longest_minutes: Count
    """The longest time that a job requests. A job that runs out of time resumes from its saved state."""
    most_memory_mb: Maybe[Count] = None
    """The most memory that a job asks for."""
    ask_for_limits: bool = True
    """Whether to keep within the partition's limits too, as `scontrol` shows them."""
    tflops: Annotated[Positive, Field(ge=0.01)] = 30.0
    """The sustained TFLOP/s of one GPU, from which time requests are estimated."""
    gpu_memory_gb: Positive = 40.0
    """The memory of one GPU, which sizes the groups of `jobs.runs_per_job: auto`."""
    download_on_login_node: bool
    """Whether downloads stay on the login node, for clusters whose other nodes have no network."""


class SharedSettings(Section):
    """All settings but the sections that scenarios and studies register."""

    scale: str
    """The overlay from `scales/` that shrinks the protocol, or `paper` for none."""
    takes: Maybe[str] = None
    """The scale's run time without overrides, in words. The workflow prints it at the start."""
    version: Maybe[Count] = None
    """The version of a scale that is a fixed protocol. Reports give it, and say what was changed."""
    methods: AtLeastOne[Name]
    """The methods that are compared."""
    baselines: Several[Name]
    """Methods that run too whenever one of your own is listed."""
    scenarios: Scenarios
    """How policies are learnt. Each scenario, such as `offline_bc` or `online_rl`, has a section of its name."""
    seeds: AtLeastOne[Seed]
    """The seeds of fine-tuning."""
    games: Games
    limits: ByName[Limit] = {}  # noqa: RUF012
    """Restrictions of a scenario or variant to some methods, games or seeds."""
    ablations: Several[Name]
    """The variants that are run."""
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
