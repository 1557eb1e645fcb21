"""`evaluate` and `pretrain`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from atari_pb.api.call import calling
from atari_pb.api.evaluation import Evaluation
from atari_pb.config.loading import read_yaml, shipped_workflow
from atari_pb.errors import UserError, os_errors_explained
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.validation import merged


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
    """Fine-tune on an encoder, play, and rank it beside the baselines.

    `encoder` is an `nn.Module`, a path, anything else that `encoder:` takes, a method's name, or a dict of a method's
    settings. `games` are those to score, or the config's whole section of that name. `settings` are the keys of
    config.yaml, and win over those of `configfile`, which may be one of the package's, as `configs/atari100k.yaml` is.
    `scenario` is offline BC unless that file says otherwise. What is finished under `results/` is used again.
    """
    asked: dict[str, Any] = {"scenarios": "offline_bc", "compute": {"keep_policies": True}}
    if configfile is not None:
        places = (Path(configfile), shipped_workflow() / configfile)
        with os_errors_explained():
            asked = merged(asked, read_yaml(next(filter(Path.exists, places), places[0])))
    asked |= {key: value for key, value in (("scale", scale), ("scenarios", scenario)) if value is not None}
    if games is not None:
        if not isinstance(games, Mapping):
            games = {"finetune": games if isinstance(games, str) else list(games)}
        asked = merged(asked, {"games": games})
    if seeds is not None:
        asked["seeds"] = seeds
    with calling(encoder, "encoder", settings := merged(asked, settings)) as call:
        others = [*call.shared.baselines, *(call.shared.methods if "methods" in settings else ())]
        study = call.study(methods=[*others, call.name])
        own = [run.job.inputs["encoder"][0] for run in study.runs if run.method.entry == call.name]
        call.make(study, study.everything, first=list(dict.fromkeys(own)))
        return Evaluation(study, call.name)


def pretrain(objective: object, *, scale: str | None = None, **settings: Any) -> Path:
    """Pre-train an encoder, and return its file.

    `objective` is a method's name, a Python file, a subclass of `Objective`, or a dict of a method's settings.
    `settings` are the keys of config.yaml. An encoder that is finished under `results/` is used again.
    """
    with calling(objective, "objective", {"scale": scale, **settings}) as call:
        # No run is made. A scenario without demonstrations keeps their sources from being asked for.
        scenario = next(name for name, each in SCENARIOS.items() if not each.needs_demonstrations)
        study = call.study(methods=[call.name], scenarios=[scenario])
        encoders = list(dict.fromkeys(run.job.inputs["encoder"][0] for run in study.runs if not run.method.kept_from))
        if len(encoders) > 1:
            raise UserError(
                f"A sweep or several pretrain.seeds make {len(encoders)} encoders, and pretrain() returns one. "
                "Call it for each, or use evaluate(), which takes them all."
            )
        call.make(study, encoders, first=encoders)
        return encoders[0].path
