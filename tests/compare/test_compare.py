import csv
import io

import pytest

from atari_pb.compare import sheet
from tests.support.studies import cli, cli_error, read_csv

# Pong's normalisers are -20.7 and 16.6, and Alien's 227.8 and 2484.5. So these are 0.5, 1, 0 and 0.25.
LONG = "method,game,seed,score\nmine,Pong,0,-2.05\nmine,Alien,0,2484.5\natc,Pong,0,-20.7\natc,Alien,0,791.975\n"
WIDE = "game,mine,atc\nPong,-2.05,-20.7\nAlien,2484.5,791.975\n"
VARIATIONS = {
    "long": LONG,
    "wide": WIDE,
    "an unnamed index": WIDE.removeprefix("game"),
    "semicolons and decimal commas": LONG.replace(",", ";").replace(".", ","),
    "grouped thousands": LONG.replace(",", ";").replace(".", ",").replace("2484", "2.484"),
    "quoted thousands": LONG.replace("2484.5", '"2,484.5"'),
    "tabs": WIDE.replace(",", "\t"),
    "a title and empty rows": "Scores by game, final\n\n" + LONG.replace("\natc,Pong", "\n,,,\n\natc,Pong"),
    "Excel's hint": "sep=;\r\n" + WIDE.replace(",", ";").replace("\n", "\r\n"),
    "other letter case": LONG.upper().replace("MINE", "mine"),
    "other spellings": LONG.replace("mine,Pong", "mine,ALE/Pong-v5").replace("atc,Pong", "ATC, PongNoFrameskip-v4 "),
    "an empty first column": "".join(f",{line},\n" for line in WIDE.splitlines()),
    "a minus sign": LONG.replace("-", "\N{MINUS SIGN}"),
    "a column of remarks": WIDE.replace("atc\n", "atc,remark\n").replace("-20.7", "-20.7,checked"),
    "a row of means": WIDE + "Mean,1,2\n",
}


def compare(tmp_path, capsys, text, *flags, encoding="utf-8"):
    (tmp_path / "scores.csv").write_bytes(text.encode(encoding))
    cli("compare", tmp_path / "scores.csv", *flags)
    printed = capsys.readouterr()
    return list(csv.DictReader(io.StringIO(printed.out))), printed.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.slow
def test_everyday_variations_give_the_same_result(tmp_path, capsys, variation, encoding):
    rows, _ = compare(tmp_path, capsys, VARIATIONS[variation], encoding=encoding)
    assert [list(row.values())[:8] for row in rows] == [
        ["offline_bc", "near_ood", "main", "atc", "0.125", "", "", "0.875"],
        ["offline_bc", "near_ood", "main", "mine", "0.75", "", "", "0.25"],
    ]
    assert list(rows[0])[:8] == [
        "scenario",
        "distribution",
        "variant",
        "method",
        "iqm",
        "iqm_low",
        "iqm_high",
        "optimality_gap",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.replace("mine,Alien", "mine,Alein"), "line 3: Unknown game 'Alein'. Did you mean 'Alien'?"),
        (LONG + "MINE,pong,0.0,3\n", "line 6: a duplicate of line 2"),
        (LONG.replace("-20.7", ""), "line 4: the score is empty"),
        (WIDE.replace(",791.975", ""), "line 3: the score is empty"),
        (LONG.replace("-20.7", "nan"), "line 4: the score 'nan' is not a number"),
        (LONG.replace("-20.7", "-20,7"), "line 4: it has more cells than the header"),
        (LONG.replace("-20.7", '"-20,7"'), "line 4: '-20,7' does not fit"),
        ("game;mine\nAlien;1.234\n", "line 2: '1.234' could be 1.234 or 1234"),
        ('game,mine\nAlien,"1,234"\n', "line 2: '1,234' could be"),
        ("game,mine,Mine\nAlien,1,2\n", "twice"),
        ("method,game,seed\nmine,Pong,0\n", "no `score` column"),
        ("game,mine\n", "holds no scores"),
        ("", "no header"),
        ("PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, text, message):
    (tmp_path / "scores.csv").write_text(text)
    assert message in cli_error("compare", tmp_path / "scores.csv")


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "LARGEST_FILE", 50)
    (tmp_path / "scores.csv").write_text(LONG)
    assert "limit" in cli_error("compare", tmp_path / "scores.csv")


def test_an_ambiguous_number_can_be_settled(tmp_path, capsys):
    rows, _ = compare(tmp_path, capsys, "game;mine\nAlien;1.234\n", "--decimal", "comma")
    assert float(rows[0]["iqm"]) == pytest.approx((1234 - 227.8) / (2484.5 - 227.8))


def test_different_games_are_not_compared_silently(tmp_path, capsys):
    text = LONG.replace("atc,Pong,0,-20.7\n", "")
    rows, warnings = compare(tmp_path, capsys, text)
    assert "atc (offline_bc) has no score in Pong" in warnings
    assert [row["games"] for row in rows] == ["1", "2"]
    assert [row["iqm"] for row in compare(tmp_path, capsys, text, "--common-games")[0]] == ["0.25", "1"]


def test_three_seeds_give_an_interval_and_a_scenario_picks_rows(tmp_path, capsys):
    lines = [f"{scenario},mine,Pong,{seed},{seed}" for scenario in ("offline_bc", "Online RL") for seed in range(3)]
    (row,), _ = compare(
        tmp_path, capsys, "\n".join(["scenario,method,game,seed,score", *lines]), "--scenario", "online_rl"
    )
    assert row["scenario"] == "online_rl"
    assert float(row["iqm_low"]) < float(row["iqm"]) < float(row["iqm_high"])


@pytest.mark.slow
def test_out_puts_scores_beside_the_papers_on_the_same_games(tmp_path, capsys):
    compare(tmp_path, capsys, WIDE.replace("mine", "=a_b & <c> $x$"), "--out", tmp_path / "my figures")
    rows = {row["Method"]: row for row in read_csv(tmp_path / "my figures" / "beside_paper.csv")}
    assert rows["'=a_b & <c> $x$"]["IQM"] == "0.75"
    assert rows["ATC (paper)"]["Games"] == "2"
    assert r"=a\_b \& \textless{}c\textgreater{} \$x\$" in (tmp_path / "my figures" / "beside_paper.tex").read_text()
    assert (tmp_path / "my figures" / "beside_paper.pdf").read_bytes().startswith(b"%PDF")
