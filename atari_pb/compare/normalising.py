"""Converting a file's runs to `Results`. Normalisers are optional, and come from the paper, humans or a file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.compare.games import atari_games, game_key
from atari_pb.compare.headers import letters, role_of, words
from atari_pb.compare.numbers import read_numbers
from atari_pb.compare.request import ReadOptions, listed
from atari_pb.compare.runs import read_runs
from atari_pb.compare.sheet import read_sheet
from atari_pb.errors import UserError
from atari_pb.report.misleading import reasons
from atari_pb.report.results import SCORE_COLUMNS, PlotStyle, Results
from atari_pb.statistics.aggregates import normalise
from atari_pb.suites.atari.games import GAMES, human_scores

BOOTSTRAP_REPS = 5000


@dataclass(frozen=True)
class Normalisers:
    source: str
    description: str
    scores: dict[str, tuple[float, float]]
    """The random score and the reference score, by game."""


def _read_normalisers(options: ReadOptions) -> dict[str, tuple[float, float]]:
    sheet = read_sheet(options).fillna("")
    columns = [
        [name for name in sheet.columns if role_of(name) == "game"],
        [name for name in sheet.columns if "random" in words(name)],
        [name for name in sheet.columns if words(name) & {"reference", "human", "expert"}],
    ]
    if any(len(names) != 1 for names in columns):
        raise UserError(f"{options.path} needs one column each for game, random and reference (or human).")
    spellings, *texts = (sheet[name] for (name,) in columns)
    keys = spellings.map(game_key)
    if len(twice := spellings[keys.duplicated()]):
        raise options.refusal(twice.index[0], f"{twice.iloc[0]!r} is there twice. Remove one")
    numbers = read_numbers(pd.concat(texts), "score", options, sheet.attrs.get("delimiter", ",")).tolist()
    games = [atari_games().get(key, spelling) for key, spelling in zip(keys, spellings, strict=True)]
    return dict(zip(games, zip(numbers[: len(games)], numbers[len(games) :], strict=True), strict=True))


def find_normalisers(choice: str, options: ReadOptions) -> Normalisers:
    if choice == "paper":
        scores = {name: (game.random_score, game.reference_score) for name, game in GAMES.items()}
        return Normalisers(choice, "normalised by the paper's random and reference scores", scores)
    if choice == "none":
        return Normalisers(choice, "taken as normalised already", dict.fromkeys(atari_games().values(), (0, 1)))
    if choice == "human":
        return Normalisers(choice, "normalised by random and human scores", human_scores())
    if not (path := Path(choice)).exists():
        raise UserError(f"--normalise-by takes paper, human, none or a file, and there is no file {choice!r}.")
    scores = _read_normalisers(ReadOptions(path, options.warn, decimal=options.decimal))
    return Normalisers("file", f"normalised by {path.name}", scores)


def _warn_of_misleading(runs: pd.DataFrame, normalisers: Normalisers, options: ReadOptions) -> None:
    games = defaultdict(list)
    for game in runs["game"].unique():
        for reason in reasons(game, *normalisers.scores[game], normalisers.source):
            games[reason].append(game)
    for reason, names in games.items():
        options.warn(f"Normalised scores mislead in {listed(names, 20)}: {reason}.")
    # Where a random policy scores 50 or more, a tiny score is probably normalised. An exact 0 may be a broken agent.
    random = runs["game"].map({game: scores[0] for game, scores in normalisers.scores.items()})
    tiny = runs["score"].abs().between(0, random / 10, inclusive="right")[random >= 50]
    shares = tiny.astype(float).groupby(runs["method"][random >= 50]).mean()
    if len(suspects := shares.index[shares > 0.5]):
        options.warn(f"The scores of {listed(suspects)} look normalised already. If so, add --normalise-by none.")


def _warn_of_other_references(normalisers: Normalisers, options: ReadOptions) -> None:
    """Warn if the file's reference scores differ from the normalisers. Papers disagree on human scores."""
    games = defaultdict(list)
    for (column, game), score in options.references.items():
        if game in normalisers.scores:
            random, reference = normalisers.scores[game]
            used = random if letters(column).startswith(("random", "rndm")) else reference
            if abs(score - used) > 0.01 * abs(reference - random):
                games[column].append((game, score, used))
    for column, found in games.items():
        game, score, used = found[0]
        options.warn(
            f"{options.path}: {column!r} differs from the normalisers in {listed(each[0] for each in found)}, as in "
            f"{score:g} for {used:g} in {game}, and is not used. To use the file's own, add --normalise-by FILE."
        )


def read_scores(options: ReadOptions, normalisers: Normalisers) -> Results:
    runs = read_runs(options, normalisers.scores)
    if not options.normalised:
        _warn_of_misleading(runs, normalisers, options)
        _warn_of_other_references(normalisers, options)
    used = {game: normalisers.scores.get(game, (0, 1)) for game in runs["game"].unique()}
    distributions = {game: GAMES[game].distribution if game in GAMES else "other" for game in used}
    scores = runs.assign(
        distribution=runs["game"].map(distributions),
        normalized=[normalise(score, *used[game]) for game, score in zip(runs["game"], runs["score"], strict=True)],
    )
    styles = {
        name: PlotStyle(BUILT_IN[name].label, BUILT_IN[name].data_type)
        if name in BUILT_IN
        else PlotStyle(name, "other")
        for name in scores["method"].unique()
    }
    options.understood.append(f"runs: {len(runs):,}, games: {len(used)}, methods: {listed(styles, 20)}")
    options.understood.append(normalisers.description)
    return Results(
        scores[SCORE_COLUMNS],
        styles,
        f"Other scores are from {options.path.name}, {normalisers.description}.",
        {(distributions[game], game): (*pair, normalisers.source) for game, pair in used.items()},
        reps=BOOTSTRAP_REPS,
    )
