"""Files of scores as people write them. Each gives its right number, or a message that names the fix."""

import csv
import gzip
import io
import json

import pandas as pd
import pytest

from atari_pb.compare import request, sheet
from atari_pb.files import decode_text
from atari_pb.report.drawing import table
from atari_pb.report.output import Selection
from atari_pb.report.published import published_results
from atari_pb.report.tables import per_game
from tests.support.studies import ROOT, cli, cli_error

# The paper's normalisers are -20.7 and 16.6 in Pong, and 227.8 and 2484.5 in Alien. So 16.6 and 2484.5 are 1,
# and -2.05 and 1356.15 are 0.5.
BOTH, ONE = {"a": 1, "b": 0.5}, {"file": 1}
CURVE = {"task": "atari_pong", "method": "a", "seed": 0, "xs": [20, 10], "ys": [16.6, 0], "net": {"sizes": [8, 8, 8]}}
READ = {
    "seed columns": (
        "game,seed_0,seed_1,Seed 2,mean,std\nPong,-20.7,-2.05,16.6,9,9",
        {"file": 0.5},
        "one column per seed",
    ),
    "numbered columns": ("game,0,1\nPong,-20.7,16.6", {"file": 0.5}, "one column per seed"),
    "seeds of methods": ("game,a_run1,a_run2,b_run1\nPong,16.6,16.6,-2.05", BOTH, "one column per seed"),
    "mean and std": ("env,Mean,Std,n\nPong,16.6,2,5", ONE, "not used: 'Std', 'n'"),
    "a spread each": ("game,a,a_std,b,b (std),Average\nPong,16.6,1,-2.05,1,7", BOTH, "'a_std', 'b (std)', 'Average'"),
    "names with those words": ("game,Mean Teacher,raw\nPong,16.6,-2.05", {"Mean Teacher": 1, "raw": 0.5}, ""),
    "a normalised copy": (",game,AvgRawScore,HumanNormalized\n0,pong,16.6,1.06", ONE, "score from 'AvgRawScore'"),
    "a log": ("env,frames,eval/episode_return\npong,5000000,16.6", ONE, "5,000,000"),
    "summary seeds": ("game,seed,a\nPong,1,16.6\nPong,avg,3\nPong,SD,3", {"a": 1}, "'avg', 'SD'"),
    "references": ("Game,Random,Human,a\nPong,-21,9.3,16.6", {"a": 1}, "left out as references"),
    "the usual random scores": ("Game,Random,a\nPong,-20.7,16.6", {"a": 1}, "left out as references"),
    "the untrained encoder": ("Game,Random,a\nPong,-2.05,16.6", {"a": 1, "random": 0.5}, "untrained encoder"),
    "marks": (
        "game,MAE,MAE+,MAE*,SPR+IDM\nPong,16.6,-2.05,-20.7,16.6",
        {"mae": 1, "MAE+": 0.5, "MAE*": 0, "spr_idm": 1},
        "",
    ),
    "points in names": ("game,k=1.5,k=15\nPong,16.6,-2.05", {"k=1.5": 1, "k=15": 0.5}, ""),
    "a hash": ("method,game,score\n#2,Pong,16.6\n# old,Pong,3\n# a remark", {"#2": 1}, "comments"),
    "other games": (
        "game,a\nPong,16.6\nDefender,9\nPacman,9\nHopper-v4,9",
        {"a": 1},
        "'Defender', 'Pacman', 'Hopper-v4'",
    ),
    "spreads and suffixes": (",a,b\nPong,16.6 ± 3,-2.05 (1.5)\nAlien,2.4845k,0.00135615M", BOTH, ""),
    "Markdown": ("# Title\n\n| | a | *b* |\n|:--|--:|--:|\n| Pong | **16.6** | -2.05 |\n\nProse.", BOTH, "Markdown"),
    "gaps": ("game,a,b\nPong,16.6,-2.05\nAlien,2484.5,n/a\nAsterix,2711.4,", BOTH, "b has no score in Alien"),
    "steps": ("game,step,return\nPong,900,0\nPong,10000,16.6\nPong,2000,0\nPong,10001,", ONE, "step counts (10,000)"),
    "a schedule": ("game,step,lr,return\nPong,1,0.2,0\nPong,2,0.1,16.6", ONE, "not used: 'lr'"),
    "unequal steps": (
        "game,seed,steps,score\nPong,0,1M,16.6\nPong,1,2M,-2.05",
        {"file (step=1000000)": 1, "file (step=2000000)": 0.5},
        "last step differs",
    ),
    "first words": ("game,a\nUp,8488.3\nName,7278.6", {"a": 1}, "'Up' is taken for UpNDown"),
    "numbered rows": ("#,game,a\n1,Pong,16.6\n2,Alien,2484.5\n3,Asterix,2711.4", {"a": 1}, ""),
    "budgets": (
        "game,seed,budget,score\nPong,0,1M,-2.05\nPong,1,2M,16.6",
        {"file (budget=1M)": 0.5, "file (budget=2M)": 1},
        "split",
    ),
    "curves of two settings": (
        "game,step,lr,score\nPong,1,3,0\nPong,2,3,16.6\nPong,1,4,-2.05",
        {"file (lr=3)": 1, "file (lr=4)": 0.5},
        "",
    ),
    "a setting by game": ("game,tau,method,score\nPong,1,file,16.6\nAlien,2,file,2484.5", ONE, "'tau' differs"),
    "a second score": ("game,score,return\nPong,16.6,3", ONE, "from `score`, not 'return'"),
    "only a clipped score": ("game,clipped_return\nPong,16.6", ONE, "clipped, and"),
    "an index": ("Unnamed: 0,game,a\n0,Pong,16.6", {"a": 1}, ""),
    "games in the index": ("Unnamed: 0,a\nPong,16.6", {"a": 1}, "game from 'Unnamed: 0'"),
    "games across": (",Pong,Alien,Mean\na,16.6,2484.5,3\nb,-2.05,1356.15,3", BOTH, "one column per game"),
    "a title above those": ("Results,,\nalgo,Pong,Alien\na,16.6,2484.5\nTotal,1,1", {"a": 1}, "'Total' left out"),
    "a stray NUL": ("algo,game,score\na\0,Pong,16.6\na,Alien,2484.5", {"a": 1}, ""),
    "prefixes": ("task,score\natari100k_pong,16.6\natari_alien,2484.5", ONE, "games: 2"),
    "footers": (
        "game,a\nPong,16.6\nMedian HNS,1\n# superhuman games,1\nGames won,1",
        {"a": 1},
        "'Median HNS', 'Games won'",
    ),
    "a short name": ("game,a\nSeaq,1600.7", {"a": 1}, "'Seaq' is taken for Seaquest"),
    "unused columns twice": ("tag,tag,game,score\nx,y,Pong,16.6", ONE, "not used: 'tag'"),
    "a misleading game": ("game,a\nPrivateEye,24.9", {"a": 1}, "worse than random"),
    "normalised scores": ("game,a\nAlien,0.5", {"a": -227.3 / 2256.7}, "--normalise-by none"),
    "runs by game": ('{"Pong": [16.6, 16.6], "Alien": [2484.5, 2484.5]}', ONE, "runs: 4"),
    "methods, then games": ('{"a": {"Pong": [16.6]}, "b": {"Pong": [-2.05]}}', BOTH, ""),
    "games, then seeds": ('{"Pong": {"seed0": -20.7, "seed1": 16.6}}', {"file": 0.5}, "runs: 2"),
    "a long line of records": (json.dumps([{"game": "Pong", "score": 16.6, "log": "x" * 140_000}]), ONE, ""),
    "a record a line": ('{"game": "Pong", "a": 16.6}\n\n{"game": "Alien", "a": 2484.5}\n', {"a": 1}, "games: 2"),
    "pandas' columns": (pd.DataFrame({"game": ["Pong"], "a": [16.6], "b": [-2.05]}).to_json(), BOTH, ""),
    "packed curves": (gzip.compress(json.dumps({"runs": [CURVE]}).encode()), {"a": 1}, "last step counts (20)"),
}
REFUSED = [
    ("game,seed,tau,score\nPong,0,1,16.6\nPong,1,2,16.6", "'tau' differs between a method's runs in one game"),
    ("game,seed,Return,GameScore,length\nPong,0,3,16.6,9", "which of 'Return', 'GameScore', 'length' is the score"),
    (
        "game,Return,unclipped_score\nPong,1,2",
        "which of 'Return', 'unclipped_score' is the score? Say with --score-col",
    ),
    ("game,score,raw_score\nPong,1,2", "--score-column"),
    ("game,score,score\nPong,1,2", "twice"),
    ("game,hns\nPong,1", "--normalise-by none"),
    ("game,score,scenario\nPong,1,online_rl\nAlien,1,", "line 3: the scenario is empty"),
    ("game,tau,score\nPong,1,1\nPong,2,1", "differ in 'tau': name it with --split-by"),
    ("game,step,score\nPong,1,1\nPong,1,2\nPong,2,2", "line 3: a duplicate of line 2"),
    ("game,a,b\nPong,1,2\n\ngame,b,a\nAlien,1,2", "line 4: a second table"),
    ("Defender,1\nPong,2", "no header"),
    ("game,a\nPong,12%", "not a number"),
    ('{"Pong": [1], "Pong": [2]}', "'Pong' is there twice"),
    ('{"Pong": [[1, 2], [1, 2]]}', "each run's score"),
    ('{"Pong": {"steps": [1, 2], "scores": [1, 2]}}', "each curve as a record"),
    ('[{"game": "Pong", "seed": 0, "scores": [1, 2]}]', "a list `steps`"),
    ('[{"game": "Pong", "xs": [1], "ys": [1, 2]}]', "differ in length"),
    ('[{"game": "Pong", "score": NaN}]', "entry 1: the score 'NaN' is not a number"),
    ('{"Pong": [1,\n2}', "line 2: this is not valid JSON"),
    ('{"a":' * 9 + "1" + "}" * 9, "nested more than 8"),
    ("[" * 100_000, "nested more than 8"),
    (gzip.compress(b"game,a\nPong,1")[:-9], "damaged gzip"),
]


def saved(tmp_path, content, name="file.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def compare(capsys, *arguments):
    cli("compare", *arguments)
    printed = capsys.readouterr()
    return list(csv.DictReader(io.StringIO(printed.out))), printed.err


def column(rows, name="iqm", by="method"):
    return pytest.approx({row[by]: float(row[name]) for row in rows})


@pytest.mark.parametrize("case", READ)
@pytest.mark.slow
def test_a_file_gives_its_right_value_and_says_how_it_was_read(tmp_path, capsys, case):
    content, expected, said = READ[case]
    rows, messages = compare(capsys, saved(tmp_path, content))
    assert (len(rows), column(rows)) == (len(expected), expected)
    assert said in messages
    assert sum(line.startswith("read ") for line in messages.splitlines()) == 1


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_file_that_leaves_its_meaning_open_is_refused(tmp_path, content, message):
    assert message in cli_error("compare", saved(tmp_path, content))


def test_a_shorter_list_of_runs_is_no_gap(tmp_path, capsys):
    lists = {"theirs": {"Pong": [16.6]}, "ours": {"Pong": [1, 2, 3]}}
    rows, messages = compare(capsys, saved(tmp_path, json.dumps(lists)))
    assert column(rows, "runs") == {"ours": 3, "theirs": 1} and "warning" not in messages
    messages = compare(capsys, saved(tmp_path, "game,seed,a,b\nPong,0,5,5\nPong,1,5,"))[1]
    assert "b lacks one of its scores in Pong" in messages and "no score" not in messages


@pytest.mark.parametrize("human", [9.3, 14.6])
def test_a_files_own_human_scores_are_said_to_differ(tmp_path, capsys, human):
    path = saved(tmp_path, f"Game,Random,Human,Ours\nPong,-20.7,{human},{human}")
    messages = compare(capsys, path, "--normalise-by", "human")[1]
    assert ("warning" in messages) == ("9.3 for 14.6 in Pong" in messages) == (human == 9.3)
    rows, messages = compare(capsys, path, "--normalise-by", path)
    assert rows[0]["iqm"] == "1" and "warning" not in messages


def test_flags_name_the_columns(tmp_path, capsys):
    path = saved(tmp_path, "who,rom,rep,t,y,tau,lr\na,Pong,0,1,0,1,1\na,Pong,0,2,16.6,1,1\na,Pong,1,2,-2.05,2,2")
    named = {"method": "who", "game": "ROM", "seed": "rep", "step": "t", "score": "y"}
    flags = [f"--{role}-column={name}" for role, name in named.items()] + ["--ignore-column=lr"]
    assert column(compare(capsys, path, *flags, "--ignore-column=tau")[0]) == {"a": 0.75}
    assert column(compare(capsys, path, *flags, "--split-by=tau")[0]) == {"a (tau=1)": 1, "a (tau=2)": 0.5}
    assert "Did you mean 'tau'?" in cli_error("compare", path, "--split-by=tao")


def test_limits_hold_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "LARGEST_FILE", 1000)
    monkeypatch.setattr(request, "MOST_ROWS", 50)
    many = list(range(51))
    for content in (
        gzip.compress(b" " * 1001),
        json.dumps({"Pong": many}),
        json.dumps([CURVE | {"xs": many, "ys": many}]),
    ):
        assert "limit" in cli_error("compare", saved(tmp_path, content))


def test_normalising_by_a_flag_adds_all_games_the_mean_and_the_median(tmp_path, capsys):
    # The games' means are 0, 1 and 5, and the middle four of the six runs are 0.5, 0.5, 1.5 and 4.
    path = saved(tmp_path, json.dumps({"Pong": [-0.5, 0.5], "Boxing": [0.5, 1.5], "walker_walk": [4, 6]}))
    rows, _ = compare(capsys, path, "--normalise-by", "none")
    assert column(rows, by="distribution") == {"all": 1.625, "id": 1, "near_ood": 0, "other": 5}
    assert (rows[0]["mean"], rows[0]["median"], rows[0]["games"]) == ("2", "1", "3")
    assert "mean" not in compare(capsys, path)[0][0]


def test_other_normalisers_cover_other_games_and_are_not_drawn_beside_the_papers(tmp_path, capsys):
    path = saved(tmp_path, "game,a\nPong,14.6\nDefender,18688.9\nKlax,5\nHopper-v4,30")
    rows, messages = compare(capsys, path, "--normalise-by", "human", "--out", tmp_path / "out")
    assert (rows[0]["iqm"], rows[0]["games"]) == ("1", "2")
    assert "'Klax', 'Hopper-v4': left out" in messages
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["summary.csv"]
    own = saved(tmp_path, "env;Random;Expert\nklax;0;2,5\nHopper;10;50", "own.csv")
    assert column(compare(capsys, path, "--normalise-by", own)[0], by="distribution") == {
        "all": 1.25,
        "far_ood": 2,
        "other": 0.5,
    }
    assert "one column each" in cli_error("compare", path, "--normalise-by", path)
    assert "paper, human, none or a file" in cli_error("compare", path, "--normalise-by", "humans")


def test_iris_gets_the_numbers_of_its_paper(capsys):
    if not (path := ROOT.parent / "shared" / "samples" / "iris-atari100k.json").exists():
        pytest.skip("IRIS's scores are not part of the project")
    row = compare(capsys, path, "--normalise-by", "human")[0][0]
    assert [round(float(row[name]), 3) for name in ("iqm", "mean", "median")] == [0.501, 1.046, 0.289]


def test_the_reports_scores_are_read_back_without_a_warning(tmp_path, capsys):
    header = "scenario,distribution,variant,method,game,seed,score,normalized,pretrain_seed,episodes,cut_off,"
    header += "seen_in_pretraining,scale,data,normalized_by,file,held_out_accuracy,effective_rank"
    lines = [
        f"online_rl,near_ood,main,random,Pong,{n},-20.7,0,,10,{n},False,paper,dqn_replay,paper,{n}.json,0.{n},{n}"
        for n in (0, 1)
    ]
    rows, messages = compare(capsys, saved(tmp_path, "\n".join([header, *lines])))
    assert column(rows) == {"random": 0}
    assert "warning" not in messages


def test_a_per_game_table_of_the_report_is_read_back(tmp_path, capsys):
    results = published_results().select(Selection(("offline_bc",), ("near_ood",)))
    table.save(per_game.draw(results, ("main",)), "", tmp_path / "table")
    results = results.on_games(results.scores["game"])
    rows, _ = compare(capsys, tmp_path / "table.csv")
    assert column(rows) == {cell[3]: row.iqm for cell, row in results.by_cell.items()}
    assert "random" in column(rows).expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_are_decoded_however_they_were_saved(encoding):
    for text in (
        "",
        "a: 1",
        "é: 1",
        "game,€\nPong,1.5\n",
        "game,ééé\nPong,1 ± 2\n",
        "# “best”\r\n",
        "# coding: cp850 ß",
    ):
        assert decode_text(text.encode(encoding)) == text
    assert decode_text("game,наш\n".encode()) == "game,наш\n"
    assert decode_text(b"a: 1 # \x81").startswith("a: 1")
