"""Recognising a column's contents from its header."""

import re

_ROLES = {
    "game": "game games gamename env envid envname environment task",
    "method": "method methods algorithm algo agent model",
    "seed": "seed seeds run trial",
    "step": "step steps frame frames timestep timesteps totaltimesteps globalstep envstep envsteps iteration epoch xs",
    "pretrain_seed": "pretrainseed",
    "scenario": "scenario",
    "variant": "variant",
    "distribution": "distribution",
    "normalized_by": "normalizedby",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}
SCORE = {"score", "scores", "return", "returns", "reward", "rewards", "rew", "ys"}
MEAN = {"mean", "average", "avg"}
RAW = {"raw", "unclipped"}
NORMALISED = {"normalised", "normalized", "hns"}
SPREAD = {"std", "stdev", "stddev", "sd", "sem", "stderr", "deviation", "variance", "ci"}
STATISTIC = SPREAD | {"min", "max", "median", "iqm", "low", "high", "se", "var", "err", "error", "standard"}
_QUALIFIERS = re.compile(
    r"\d+|eval|evaluation|test|train|training|ep|episode|episodic|final|last|best|total|human|charts|rollout"
    r"|raw|(un)?clipped"
)
_SETTINGS = re.compile(r"(\w*budget|lr|learningrate|batch(size)?|replayratio|backbone|encoder|dataset|config|setting)")
_RECORDS = re.compile(r"n|count|(n|num)?(runs|episodes)|(n|num)seeds|episode|(wall|run)?time|timestamp|date|year|loss")
_REFERENCES = re.compile(r"(random|rndm)(agent|agnt|play|policy|score)|(human|reference)(score)?|(avg|average)human")
_SEED = re.compile(r"(?:(.{0,200}?)[\W_]{1,9})?(?:seed|run|trial)[\W_]*(\d+)\)?", re.IGNORECASE)


def letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def words(name: str) -> set[str]:
    """Split a header into lower-case words. `EvalReturn`, `eval/return` and `Eval return` give equal sets."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _key(name: str) -> str:
    """Return a header's letters without any section prefix, such as the `config.` of `config.seed`."""
    return letters(re.sub(r"^(\w+[./])+(?=[A-Za-z])", "", name))


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(_key(name))


def is_measure(name: str) -> bool:
    """Whether the header names only a score or a statistic, as `mean_reward` does and `Mean Teacher` does not."""
    if letters(name) in ("rawscore", "meanscore", "meanreturn", "episodereturn"):
        return True
    meaningful = {word for word in words(name) if not _QUALIFIERS.fullmatch(word)}
    return bool(meaningful) and meaningful <= SCORE | MEAN | NORMALISED | STATISTIC


def is_setting(name: str) -> bool:
    """Whether the column is a setting, so that runs with different values are different experiments."""
    return bool(_SETTINGS.fullmatch(_key(name))) or role_of(name) == "method"


def is_record(name: str) -> bool:
    """Whether the column is run metadata, such as a count, a time or a setting, and so not a method."""
    return bool(_RECORDS.fullmatch(_key(name)) or role_of(name)) or is_setting(name)


def is_index(name: str) -> bool:
    return bool(re.fullmatch(r"unnamed\d+|level\d|index|idx|id|no|row|", letters(name)))


def is_reference(name: str) -> bool:
    """Whether the name denotes a reference score. `Random` alone does not: it is also the untrained encoder."""
    return bool(_REFERENCES.fullmatch(letters(name)))


def method_and_seed(name: str) -> tuple[str, str] | None:
    """Split a name such as `ours_seed_1` into its method and seed. For `run 2`, the method is empty."""
    match = _SEED.fullmatch(name)
    return (match[1] or "", match[2]) if match else None
