"""`atari-pb leaderboard`: rank the shipped baselines together with saved results."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from atari_pb import __version__
from atari_pb.errors import UserError
from atari_pb.files import write_text
from atari_pb.leaderboard.merging import all_merged, another_protocol
from atari_pb.leaderboard.record import Record
from atari_pb.leaderboard.shipped import OPEN, made_here, shipped
from atari_pb.report.contents import VERSUS_CAPTION
from atari_pb.report.drawing import table
from atari_pb.report.findings import RANKING_CAPTION, doubts, ranking
from atari_pb.report.results import ALL_GAMES
from atari_pb.wording import listed, with_and

_CAPTION = "The open benchmark. The vertical lines are the untrained encoder and the controls."


def standings(record: Record) -> pd.DataFrame:
    """Return one row per method, sorted by IQM over all games. Large encoders are ranked apart, and come last."""
    summary = (results := record.results()).and_all_games.summary
    overall = summary[summary["distribution"] == ALL_GAMES]
    whole = pd.DataFrame(sorted(overall.itertuples(), key=results.standing)).set_index("method")
    large = [results.methods[name].large for name in whole.index]
    parts = summary[summary["distribution"] != ALL_GAMES].pivot(index="method", columns="distribution", values="iqm")
    entrants = [record.methods[name] for name in whole.index]
    rows = (
        whole[["iqm", "iqm_low", "iqm_high"]].join(parts[parts.columns.sort_values()].add_prefix("iqm_")).reset_index()
    )
    rows.insert(0, "rank", rows["iqm"].groupby(large).rank(method="min", ascending=False).astype(int))
    rows.insert(2, "label", [results.methods[name].label for name in whole.index])
    return rows.assign(
        encoders=[len(each.encoders) for each in entrants],
        parameters=[next(iter(each.sizes.values()))[0] for each in entrants],
        large=large,
        samples=[each.samples or "" for each in entrants],
        minutes=[each.minutes or "" for each in entrants],
        frozen=[bool(each.recipe.get("frozen")) for each in entrants],
        pretraining_games=[
            "unknown" if each.pretraining_games is None else len(each.pretraining_games) for each in entrants
        ],
        shipped=[each.source == "shipped" for each in entrants],
        remarks=["; ".join(results.methods[name].remarks.values()) for name in whole.index],
    )


def _write(record: Record, rows: pd.DataFrame, out: Path) -> None:
    from atari_pb.report.drawing import bars, style
    from atari_pb.report.page import Listing, Picture, listing, page_text, picture
    from atari_pb.report.tables import versus

    page = out if out.suffix == ".html" else out / "leaderboard.html"
    results, stem = record.results(), page.with_suffix("")
    style.save(bars.ranked(results), _CAPTION, stem)
    write_text(Path(f"{stem}.csv"), table.frame_csv(rows))
    write_text(Path(f"{stem}.tex"), table.latex_text(ranking(results), RANKING_CAPTION, "leaderboard"))
    by_game = results.scores.pivot_table("normalized", "game", "method", sort=False)[rows["method"]]
    by_game = by_game.set_axis(rows["label"], axis=1).reset_index(names="Game")
    shown: list[Picture | Listing] = [
        picture(_CAPTION, stem),
        listing("The methods, with the samples and minutes of their pre-training.", table.frame_table(rows)),
        listing("The mean normalised score in each game.", table.frame_table(by_game)),
        listing(VERSUS_CAPTION, versus.draw(results)),
    ]
    facts = {
        "Protocol": f"{record.protocol.name}, version {record.protocol.version}",
        "Fine-tuned on": ", ".join(results.scores["game"].unique()),
        "Runs made by": "; ".join(f"{name} {with_and(each)}" for name, each in record.made_by.items()),
        "Page made by": f"atari_pb {__version__}",
    }
    words = {"title": "The Atari-PB leaderboard", "warnings": record.warnings, "doubts": list(doubts(results, {}))}
    write_text(page, page_text(results, {"Results": shown}, facts=facts, **words))
    print(f"The page is {page}", file=sys.stderr)


def _with_files(board: Record, paths: Sequence[Path], pool: Sequence[str]) -> Record:
    """Merge the leaderboard with the saved results, keeping only the games and seeds that they all have."""
    records = [("The leaderboard", board), *((str(path), made_here(Record.load(path))) for path in paths)]
    for what, record in records:
        if differences := record.protocol.differences(board.protocol, or_part_of_it=True):
            raise another_protocol(what, differences)
    games, seeds = (
        set.intersection(*(set(each.scores()[key].tolist()) for _, each in records)) for key in ("game", "seed")
    )
    if not (games and seeds):
        raise UserError(f"These results have no {'seed' if games else 'game'} in common. Rank each by itself.")
    record = all_merged([(what, each.part(games, seeds)) for what, each in records], pool)
    if len(board.part(games, seeds).runs) == len(board.runs):
        return record
    common = f"{listed(sorted(games))}, with seeds {sorted(seeds)}"
    part = f"Only the part of the protocol that all results have is ranked: {common}."
    return record.model_copy(update={"note": f"{part} {record.note}", "warnings": [part, *record.warnings]})


def main(options: Namespace) -> None:
    board = shipped(*OPEN)
    assert board is not None
    record = _with_files(board, options.files, options.pool)
    for warning in record.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    rows = standings(record)
    if options.out:
        _write(record, rows, options.out)
    print(table.frame_csv(rows), end="")
