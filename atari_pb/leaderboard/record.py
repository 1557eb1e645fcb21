"""A saved result: the protocol, the methods and every run's score. Reading one needs no config or user code."""

import json
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import DATA_TYPES
from atari_pb.config.departures import departures
from atari_pb.config.methods import Method
from atari_pb.cost.counts import windows_of
from atari_pb.errors import UserError, os_errors_explained
from atari_pb.files import check_stamp, sealed, stamp, write_json
from atari_pb.leaderboard.protocol import Protocol
from atari_pb.migrations import upgraded
from atari_pb.report.collect import collect, plain_styles
from atari_pb.report.drawing.latex import Typeset
from atari_pb.report.marks import marked
from atari_pb.report.results import DIAGNOSTICS, SCORE_COLUMNS, PlotStyle, Results
from atari_pb.report.stored import Stored
from atari_pb.report.tables.compute import attempts_in
from atari_pb.report.warnings import study_warnings
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.fields import one_of
from atari_pb.specs.jobs import EncoderSpec, RunSpec, digest
from atari_pb.specs.protocol import OWN_BACKBONE
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.aggregates import normalise
from atari_pb.study.arm import Run
from atari_pb.study.imports import identity
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study

FORMAT = ("result", 3)
SIZES = ["parameters", "input", "features", "head_parameters"]
_MOST_BYTES = 200_000_000
_COLUMNS = {*SCORE_COLUMNS, "episodes", "cut_off", "seen_in_pretraining", "normalized_by"}
_PROVEN_BY_NAME = ("open", "teacher")
_OF_ONE_RUN = {"encoder", "emulator", "seed", "data", "starts", "choice"}


class Entrant(BaseModel):
    """The description of a method in a saved result."""

    label: str
    latex_label: str = ""
    data_type: Annotated[str, one_of("data type", DATA_TYPES)]
    source: Literal["yours", "baseline", "shipped"]
    luck: tuple[float, float]
    family: str = ""
    swept: dict[str, Any] = {}
    rival: str = ""
    recipe: dict[str, Any]
    """The encoder's pre-training settings, without the seed. An imported encoder has only `neck` and `frozen`."""
    origin: str | None = None
    """A hash of the method's user-supplied code, weights and fine-tuning settings, which `recipe` leaves out."""
    own: dict[str, Any] = {}
    """The fine-tuning and evaluation settings in which this method differs from the protocol."""
    encoders: dict[int, str]
    """The identifier of each of the method's encoders, by pre-training seed."""
    pretraining_games: list[str] | None
    """The games that the encoder was pre-trained on, or None if they are unknown."""
    sizes: dict[str, tuple[int, str, str, int]]
    """By "scenario/distribution": the backbone's parameters, input shape, feature shape, and head parameters."""
    samples: int | None = None
    minutes: float | None = None
    """The samples and the elapsed time of the first encoder's pre-training, if it was done here."""

    @property
    def look(self) -> PlotStyle:
        label = Typeset(self.label, self.latex_label) if self.latex_label else self.label
        style = PlotStyle(
            label, self.data_type, self.luck, self.family, self.swept, self.own, yours=self.source == "yours"
        )
        parameters = next((sizes[0] for sizes in self.sizes.values()), None)
        return replace(style, parameters=parameters, frozen=bool(self.recipe.get("frozen")), rival=self.rival)

    @property
    def is_built_in(self) -> bool:
        """Whether the method uses no user-supplied code or backbone, so that `recipe` alone identifies it."""
        backbone = self.recipe.get("model", self.recipe).get("backbone", OWN_BACKBONE)
        return backbone != OWN_BACKBONE and not self.recipe.get("code")


def _sizes(run: Run) -> Any:
    sizes: Any = read_run(run.job.path).get("sizes")
    if sizes is None:  # run files of version 1 record no sizes
        from atari_pb.models.encoder_file import load_encoder
        from atari_pb.scenarios import policy_file

        assert isinstance(run.job.spec, RunSpec)
        backbone = load_encoder(run.encoder.path, run.encoder.extras.code)
        sizes = policy_file.sizes(backbone, policy_file.new_head(run.job.spec, backbone), run.task.spec.observations)
    return ["x".join(map(str, size)) if isinstance(size, list) else size for size in map(sizes.get, SIZES)]


def _recipe(method: Method, run: Run) -> dict[str, Any]:
    imported = run.encoder.rule == "import_encoder"
    made = {} if imported else run.encoder.spec.model_dump(mode="json", exclude={"seed", "start", "loaded"})
    if isinstance(model := made.get("model"), dict):  # a user-supplied backbone is given as a path
        model["backbone"] = Path(model["backbone"]).name
    return {"frozen": method.frozen, "neck": method.model.neck, **made}


def _origin(study: Study, runs: list[Run]) -> str:
    """Compute `Entrant.origin`. A user's network is identified by its outputs at seed 0, whichever seeds ran."""
    start = study.main.start(runs[0].method, 0, runs[0].task.spec.observations)
    specs = {run.scenario: run.job.spec for run in runs}
    trained = {
        name: spec.model_dump(mode="json", exclude=_OF_ONE_RUN, exclude_defaults=True) for name, spec in specs.items()
    }
    return digest([start and identity(start), dict(runs[0].encoder.spec).get("loaded"), trained])


def _contents(study: Study, stored: Stored) -> dict[str, str]:
    return {
        f"the transitions of {piece['game']}/{piece['name']}": piece["sha256"][:16]
        for piece in stored.slices(study)
        if not piece["name"].startswith(_PROVEN_BY_NAME)
    }


def _effort(study: Study, encoder: Job) -> dict[str, Any]:
    effort: dict[str, Any] = {}
    if isinstance(encoder.spec, EncoderSpec) and (samples := windows_of(encoder, encoder.spec)):
        effort["samples"] = round(samples)
        with suppress(OSError, ValidationError):
            effort["minutes"] = round(sum(each.seconds for each in attempts_in(study.costs[encoder])) / 60, 1)
    return effort


def _entrant(study: Study, runs: list[Run], style: PlotStyle, yours: bool) -> Entrant:
    method, main = runs[0].method, study.main
    if method.foreign:
        games = sorted(main.games_seen(method.foreign.reference.weights)) or None
    else:
        untrained = method.follows_seed or method.control == "blind"
        games = list(main.pretraining.games_of(method)) if method.objective else [] if untrained else None
    firsts = {f"{run.scenario}/{run.task.distribution}": run for run in reversed(runs)}
    return Entrant(
        label=str(style.label),
        latex_label=method.latex_label,
        data_type=style.data_type,
        source="yours" if yours else "baseline",
        luck=style.luck,
        family=style.family,
        swept=to_jsonable_python(style.swept),
        rival=style.rival,
        recipe=_recipe(method, runs[0]),
        origin=_origin(study, runs),
        own=dict(style.own),
        encoders={run.pretrain_seed: identity(run.encoder) for run in runs},
        pretraining_games=games,
        sizes={key: _sizes(run) for key, run in firsts.items()},
        **_effort(study, runs[0].encoder),
    )


def rows_of(scores: pd.DataFrame) -> list[list[Any]]:
    return scores.astype(object).where(scores.notna(), None).to_numpy().tolist()  # type: ignore[call-overload]


class Record(BaseModel):
    protocol: Protocol
    note: str
    warnings: list[str]
    departures: dict[str, tuple[Any, Any]]
    made_by: dict[str, list[str]]
    """For each package, the versions that produced the runs."""
    methods: dict[str, Entrant]
    normalisers: list[tuple[str, str, float | None, float | None, str]]
    """One row per game: (distribution, game, random score, reference score, source of the two scores)."""
    columns: list[str]
    runs: list[list[Any]]

    @classmethod
    def of(cls, study: Study, entries: Collection[str]) -> Self:
        """Build the record of a study. `entries` names the user's own methods."""
        results = collect(study, study.runs, stored := Stored())
        by_method: dict[str, list[Run]] = {}
        for run in study.runs:
            by_method.setdefault(run.method.name, []).append(run)
        protocol, styles = Protocol.of(study), plain_styles(study, study.runs)
        protocol.contents |= _contents(study, stored)
        return cls(
            protocol=protocol,
            note=results.note.replace("tables/departures.csv", "`departures`"),
            warnings=study_warnings(study, stored),
            departures=departures(study.settings),
            made_by=stored.versions(study.runs),
            methods={
                name: _entrant(study, runs, styles[name], runs[0].method.entry in entries)
                for name, runs in by_method.items()
            },
            normalisers=[
                (*key, None if math.isnan(low) else low, None if math.isnan(high) else high, source)
                for key, (low, high, source) in results.normalisers.items()
            ],
            columns=list(results.scores.columns),
            runs=rows_of(results.scores),
        )

    def scores(self) -> pd.DataFrame:
        numbers = [name for name in ("score", "normalized", *DIAGNOSTICS) if name in self.columns]
        return pd.DataFrame(self.runs, columns=self.columns).astype(dict.fromkeys(numbers, float))

    def results(self) -> Results:
        normalisers = {
            (distribution, game): (math.nan if low is None else low, math.nan if high is None else high, source)
            for distribution, game, low, high, source in self.normalisers
        }
        scores, styles = self.scores(), {name: entrant.look for name, entrant in self.methods.items()}
        if backbone := self.protocol.version and BACKBONES.get(self.protocol.settings["model.backbone"]):
            most = 10 * backbone.parameters
            styles = {name: replace(each, large=(each.parameters or 0) > most) for name, each in styles.items()}
        return Results(scores, marked(styles, scores), self.note, normalisers, reps=1)

    def with_runs(self, scores: pd.DataFrame, methods: Mapping[str, Entrant], **changes: Any) -> Self:
        """Return a copy with the given methods, and with their runs from `scores`."""
        runs = rows_of(scores[scores["method"].isin(list(methods))].reindex(columns=self.columns))
        return self.model_copy(update={"runs": runs, "methods": dict(methods), **changes})

    def part(self, games: Collection[str], seeds: Collection[int]) -> Self:
        """Return a copy restricted to these games and seeds."""
        scores = self.scores()
        return self.with_runs(
            scores[scores["game"].isin(list(games)) & scores["seed"].isin(list(seeds))],
            self.methods,
            protocol=self.protocol.part(games, seeds),
            normalisers=[each for each in self.normalisers if each[1] in games],
        )

    def fault(self) -> str | None:
        """Describe the record's first inconsistency, or return None. Files from other people are untrusted."""
        if lacking := _COLUMNS - set(self.columns):
            return f"its runs lack {min(lacking)}"
        scores, normalisers = (results := self.results()).scores, results.normalisers
        if set(scores["method"]) != set(self.methods) or not self.methods:
            return "the methods in its runs do not match its list of methods"
        if not ({*scores["scenario"]} <= {*SCENARIOS} and {*scores["distribution"]} <= {*DISTRIBUTIONS}):
            return "it has a scenario or a distribution that this release does not know"
        if scores.duplicated(["scenario", "method", "game", "seed", "pretrain_seed"]).any():
            return "it has a run twice"
        for name, seeds in scores.groupby("method")["pretrain_seed"]:
            if set(seeds) != set(self.methods[str(name)].encoders):
                return f"the runs and the encoders of {name} have different pre-training seeds"
        for run in scores.to_dict("records"):
            expected = normalise(run["score"], *normalisers[run["distribution"], run["game"]][:2])
            if not math.isfinite(run["score"]) or abs(run["normalized"] - expected) > 1e-9:
                return f"a score of {run['method']} in {run['game']} does not follow from its normalisers"
        return None

    def save(self, path: Path) -> None:
        with os_errors_explained():
            write_json(path, sealed(stamp(*FORMAT) | self.model_dump(mode="json")))

    @classmethod
    def load(cls, path: Path) -> Self:
        with os_errors_explained():
            if path.stat().st_size > _MOST_BYTES:
                raise UserError(f"{path} is over {_MOST_BYTES // 10**6} MB, which is too large for a saved result.")
            content = path.read_bytes()
        try:
            check_stamp(path, header := json.loads(content), *FORMAT)
            fault = (record := cls.model_validate(upgraded(header))).fault()
        except UserError as error:  # drop the advice to delete the file, which no job can rebuild
            raise UserError(str(error).partition(" Delete it")[0]) from None
        except (ValidationError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            fault = str(error).splitlines()[0]
        if fault:
            raise UserError(f"{path} is not a valid result: {fault}.")
        return record
