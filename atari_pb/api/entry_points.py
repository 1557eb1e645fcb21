"""The two main functions of the API, `evaluate` and `pretrain`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from atari_pb.api.call import calling
from atari_pb.api.evaluation import Evaluation
from atari_pb.config.loading import read_yaml, shipped_workflow
from atari_pb.errors import UserError, os_errors_explained
from atari_pb.leaderboard.protocol import Protocol
from atari_pb.leaderboard.record import Record
from atari_pb.leaderboard.shipped import among, shipped
from atari_pb.progress import log
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.validation import merged
from atari_pb.wording import listed, with_and


def _read(configfile: Path | str | None) -> dict[str, Any]:
    """Read a config file. If the path does not exist, look for it among the package's files."""
    if configfile is None:
        return {}
    places = (Path(configfile), shipped_workflow() / configfile)
    with os_errors_explained():
        return read_yaml(next(filter(Path.exists, places), places[0]))


def evaluate(
    encoder: object,
    *,
    games: str | Iterable[str] | Mapping[str, Any] | None = None,
    scenario: str | None = None,
    seeds: int | Iterable[int] | None = None,
    scale: str | None = None,
    configfile: Path | str | None = None,
    **settings: Any,
) -> Evaluation:
    """Score an encoder on downstream tasks, and return an `Evaluation` that ranks it against the baselines.

    - `encoder`: an `nn.Module`, a path, any other value of the `encoder:` setting (such as `"timm:resnet18.a1_in1k"`),
      a method's name, or a dict of a method's settings. Pass several as a list, or as a dict keyed by name.
    - `games`: the games to evaluate on, or a dict with the config's whole `games` section.
    - `scenario`: the downstream scenario. The default is `"offline_bc"`, unless `configfile` sets another.
    - `seeds`: the seeds of the runs, not their number. Confidence intervals need three, such as `range(3)`.
    - `scale`: the name of a scale. The default is `"quick"` with a GPU, which takes hours, and `"demo"` otherwise.
    - `configfile`: a YAML file of settings, either your own or one of the package's, such as `configs/atari100k.yaml`.
    - `settings`: any keys of `config.yaml`, such as `offline_bc={"epochs": 20}`. They override `configfile`.

    Finished work under `results/` is reused, so repeating an interrupted call resumes it. Invalid input or a failed
    job raises `UserError`.
    """
    asked = merged({"scenarios": "offline_bc", "compute": {"keep_policies": True}}, _read(configfile))
    asked |= {key: value for key, value in (("scale", scale), ("scenarios", scenario)) if value is not None}
    if games is not None:
        if not isinstance(games, Mapping):
            games = {"finetune": games if isinstance(games, str) else list(games)}
        asked = merged(asked, {"games": games})
    if seeds is not None:
        asked["seeds"] = seeds
    with calling(encoder, "encoder", settings := merged(asked, settings)) as call:
        baselines = call.shared.baselines
        others = [*(call.shared.methods if "methods" in settings else ()), *call.names]
        board, ready, warnings = shipped(call.shared.scale, call.shared.version), [], []
        if board:
            study = call.study(methods=others)
            if changed := Protocol.of(study).differences(board.protocol, or_part_of_it=True):
                warnings = [_another_protocol(call.shared.scale, changed, baselines)]
            else:
                ready = [name for name in board.methods if name in baselines or "baselines" not in settings]
                baselines = tuple(name for name in baselines if name not in ready and "baselines" in settings)
        if baselines or not board:
            study = call.study(methods=[*baselines, *others], baselines=[b for b in baselines if b not in others])
        own = [run.encoder for run in study.runs if run.method.entry in call.names]
        call.make(study, study.everything, first=list(dict.fromkeys(own)))
        record = Record.of(study, call.names)
        record.warnings += warnings
        return Evaluation(among(record, board, ready) if board and ready else record)


def _another_protocol(scale: str, changed: list[str], baselines: Sequence[str]) -> str:
    instead = f", and are replaced by runs of {with_and(baselines)}" if baselines else ""
    warning = (
        f"This is not the protocol {scale}, since it differs in {listed(changed, 6, 'settings')}. "
        f"The baselines that come with the package are left out{instead}."
    )
    log(f"warning: {warning}")
    return warning


def pretrain(
    objective: object, *, scale: str | None = None, configfile: Path | str | None = None, **settings: Any
) -> Path:
    """Pre-train one encoder, and return the path of its file, which `evaluate` and `load_encoder` accept.

    `objective` is a method's name (such as `"atc"`), a Python file, a subclass of `Objective`, or a dict of a method's
    settings. `scale`, `configfile` and `settings` are as in `evaluate`, but the default scale is always `"demo"`.
    A finished encoder under `results/` is reused. A sweep or several `pretrain.seeds` raise `UserError`.
    """
    asked = merged(_read(configfile), settings | ({} if scale is None else {"scale": scale}))
    with calling(objective, "objective", asked) as call:
        # No downstream run starts. Choosing a scenario without demonstrations avoids requiring their sources.
        scenario = next(name for name, each in SCENARIOS.items() if not each.needs_demonstrations)
        study = call.study(methods=call.names, scenarios=[scenario])
        encoders = list(dict.fromkeys(run.job.inputs["encoder"][0] for run in study.runs if not run.method.kept_from))
        if len(encoders) > 1:
            raise UserError(
                f"A sweep or several pretrain.seeds make {len(encoders)} encoders, and pretrain() returns one. "
                "Call it for each, or use evaluate(), which takes them all."
            )
        call.make(study, encoders, first=encoders)
        return encoders[0].path
