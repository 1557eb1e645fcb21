"""Which method a name in a file of scores means."""

import re

import numpy as np
import pandas as pd

from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.compare.headers import is_measure, is_reference, letters
from atari_pb.compare.request import ReadOptions, listed
from atari_pb.suites.atari.games import GAMES


def _key(name: str) -> str:
    """A method's key. `SPR+IDM` is `spr_idm`, but a mark at either end makes `ATC+` a method of its own."""
    return re.sub(r"(?<=[^\W_])[\s_+./-]+(?=[^\W_])", "", name.casefold())


_BUILT_IN = {_key(name): name for name in BUILT_IN}


def method_names(spellings: pd.Series) -> pd.Series:
    """A built-in method's own name, or else the first spelling in any letter case."""
    first: dict[str, str] = {}
    return spellings.map(
        {name: _BUILT_IN.get(_key(name)) or first.setdefault(name.casefold(), name) for name in spellings.unique()}
    )


def _is_random_agent(runs: pd.DataFrame, references: list[str], request: ReadOptions) -> bool:
    """Whether `random` plays at random. If not, it is the paper's untrained encoder."""
    if references:
        return not any(letters(name).startswith(("random", "rndm")) for name in references)
    own = runs[runs["method"] == "random"]
    usual = own["game"].map({name: game.random_score for name, game in GAMES.items() if game.random_score})
    if usual.notna().any() and np.isclose(own["score"], usual, rtol=0.01)[usual.notna()].mean() > 0.5:
        return True
    if len(set(runs["method"]) & set(BUILT_IN)) == 1:
        request.warn(f"{request.path}: `random` is taken for the untrained encoder. If not, call it `Random agent`.")
    return False


def without_references(runs: pd.DataFrame, wide: bool, request: ReadOptions) -> pd.DataFrame:
    """Tables print normalisers and means beside the methods. A long file's rows were each put there on purpose."""
    names = runs["method"].unique().tolist()
    left_out = [name for name in names if is_reference(name)]
    if "random" in names and _is_random_agent(runs, left_out, request):
        runs = runs.assign(method=runs["method"].replace("random", "Random agent"))
        left_out.append("Random agent")
    left_out += [name for name in names if is_measure(name) or letters(name) in ("total", "sum")]
    if not wide or not left_out or len(left_out) >= len(names):
        return runs
    own = runs[runs["method"].isin(list(filter(is_reference, left_out)))]
    request.references = dict(zip(zip(own["method"], own["game"], strict=True), own["score"], strict=True))
    request.understood.append(f"{listed(left_out)} left out as references")
    return runs[~runs["method"].isin(left_out)]
