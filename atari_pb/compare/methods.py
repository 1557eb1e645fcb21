"""Matching the method names in a score file to known methods."""

import re

import numpy as np
import pandas as pd

from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.compare.headers import is_measure, is_reference, letters
from atari_pb.compare.request import ReadOptions, listed
from atari_pb.suites.atari.games import GAMES


def _key(name: str) -> str:
    """Return a key for matching. `SPR+IDM` matches `spr_idm`, but outer symbols count, so `ATC+` is not `ATC`."""
    return re.sub(r"(?<=[^\W_])[\s_+./-]+(?=[^\W_])", "", name.casefold())


_BUILT_IN = {_key(name): name for name in BUILT_IN}


def method_names(spellings: pd.Series) -> pd.Series:
    """Map each spelling to a built-in method's name, or else to the first spelling that differs only in case."""
    first: dict[str, str] = {}
    return spellings.map(
        {name: _BUILT_IN.get(_key(name)) or first.setdefault(name.casefold(), name) for name in spellings.unique()}
    )


def _is_random_agent(runs: pd.DataFrame, references: list[str], options: ReadOptions) -> bool:
    """Whether the method `random` is a random policy, as opposed to the paper's untrained encoder."""
    if references:
        return not any(letters(name).startswith(("random", "rndm")) for name in references)
    own = runs[runs["method"] == "random"]
    usual = own["game"].map({name: game.random_score for name, game in GAMES.items() if game.random_score})
    if usual.notna().any() and np.isclose(own["score"], usual, rtol=0.01)[usual.notna()].mean() > 0.5:
        return True
    if len(set(runs["method"]) & set(BUILT_IN)) == 1:
        options.warn(f"{options.path}: `random` is taken for the untrained encoder. If not, call it `Random agent`.")
    return False


def without_references(runs: pd.DataFrame, wide: bool, options: ReadOptions) -> pd.DataFrame:
    """Drop the reference scores and means that wide tables print beside the methods. Long tables keep every row."""
    names = runs["method"].unique().tolist()
    left_out = [name for name in names if is_reference(name)]
    if "random" in names and _is_random_agent(runs, left_out, options):
        runs = runs.assign(method=runs["method"].replace("random", "Random agent"))
        left_out.append("Random agent")
    left_out += [name for name in names if is_measure(name) or letters(name) in ("total", "sum")]
    if not wide or not left_out or len(left_out) >= len(names):
        return runs
    own = runs[runs["method"].isin(list(filter(is_reference, left_out)))]
    options.references = dict(zip(zip(own["method"], own["game"], strict=True), own["score"], strict=True))
    options.understood.append(f"{listed(left_out)} left out as references")
    return runs[~runs["method"].isin(left_out)]
