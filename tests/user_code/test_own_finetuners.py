"""A method's `finetuner`: its settings, its name, its rival, and its way through `evaluate`."""

from pathlib import Path

import numpy as np
import pytest

from atari_pb import UserError, evaluate, load_policy, load_result
from atari_pb.api.call import calling
from atari_pb.config.departures import scoring_settings
from atari_pb.config.loading import load_settings
from atari_pb.config.methods import resolve_methods, rival_among
from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.encoder_file import save_encoder
from atari_pb.report.findings import verdicts
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code import signatures
from atari_pb.user_code.asking import _called
from examples.iql import IQL
from examples.lora import LoRA
from examples.vicreg import VICReg
from tests.support.jobs import make_here, workflow
from tests.support.studies import ONE_RUN, ROOT, cli, study

LORA, IQL_FILE, VICREG = (str(ROOT / "examples" / f"{name}.py") for name in ("lora", "iql", "vicreg"))
MINE = """
import os
from atari_pb.objectives import FineTuner

class Mine(FineTuner):
    def __init__(self, parts, *, gamma: float = 0.9):
        super().__init__(parts)
        self.neck, self.head = parts.neck(), parts.head(parts.actions)

    def logits(self, features):
        return self.head(self.neck(features)) * float(os.environ.get("GAIN", 1))
"""


@pytest.fixture
def asked_here(monkeypatch, tmp_path):
    """Planning imports the user's file in this process, which saves starting one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    for module in ("study.arm", "study.imports", "user_code.signatures"):
        monkeypatch.setattr(f"atari_pb.{module}.ask", _called)
    signatures._asked.cache_clear()


def resolved(**entries):
    settings = load_settings(ROOT, ONE_RUN | {"methods": [*entries], "baselines": [], "method_settings": entries})
    return settings, {method.name: method for method in resolve_methods(settings)}


@pytest.mark.usefixtures("asked_here")
def test_each_finetuner_is_marked_and_has_cloning_on_its_encoder_and_demonstrations_as_a_rival():
    network = seeded_backbone("tiny_cnn", DEFAULT_OBSERVATIONS, 0)
    save_encoder(Path("net.safetensors"), network.state_dict(), "tiny_cnn", DEFAULT_OBSERVATIONS)
    settings, methods = resolved(
        a={"like": "atc", "finetuner": LORA, "rank": 2, "offline_bc": {"lr": 0.5}},
        b={"like": "atc", "finetuner": IQL_FILE},
        c={"like": "atc", "future": 1, "finetuner": IQL_FILE, "frozen": False},
        d={"encoder": "net.safetensors", "finetuner": LORA, "sweep": {"rank": [1, 2]}},
        e={"finetuner": IQL_FILE, "sweep": {"offline_bc.transitions": [50]}},
    )
    rivals = {name: rival_among(settings, each, methods.values()) for name, each in methods.items() if each.finetuner}
    assert {name: each.name for name, each in rivals.items()} == {
        **{"a": "atc", "b": "atc", "c": "c_bc", "d_rank1": "d_rank1_bc", "d_rank2": "d_rank1_bc"},
        "e_transitions50": "e_transitions50_bc",
    }
    assert len(methods) == 10
    own = {name: scoring_settings(settings, method) for name, method in methods.items()}
    assert own["a"] == {"finetuner": "LoRA", "rank": 2, "frozen": False, "offline_bc.lr": 0.5}
    assert (own["b"], own["c_bc"], own["d_rank1_bc"]) == ({"finetuner": "IQL"}, {}, {})
    assert own["e_transitions50_bc"] == {"offline_bc.transitions": 50}
    assert (methods["c_bc"].options["future"], methods["e_transitions50"].stem) == (1, "random")


@pytest.mark.usefixtures("asked_here")
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"finetuner": VICREG}, "VICReg must be a subclass of atari_pb.objectives.FineTuner"),
        ({"objective": LORA}, "give it as method_settings.x.finetuner"),
        ({"finetuner": LORA, "rnak": 2}, "rank"),
        ({"finetuner": LORA, "rank": "many"}, "x.rank"),
        ({"finetuner": LORA, "lr": 0.1}, "write offline_bc: {lr: ...}"),
        ({"finetuner": LORA, "like": "blind"}, "no network to fine-tune"),
        ({"finetuner": "mine.py", "like": "cql_m"}, "gamma is a setting of both Mine and the objective"),
        ({"finetuner": LORA, "frozen": True}, "changes or trains the backbone"),
    ],
)
def test_a_mistake_in_its_method_is_refused_before_any_job(entry, message):
    with pytest.raises(UserError, match=message):
        study(**ONE_RUN | {"methods": ["x"], "baselines": [], "method_settings": {"x": entry}})


def test_a_class_is_taken_for_what_it_is(tmp_path):
    settings = ONE_RUN | {"paths": {"results": tmp_path}}
    with calling([LoRA, {"like": "bc", "finetuner": IQL, "beta": 2}], "encoder", settings) as call:
        runs = call.study(methods=call.names, scenarios=["offline_bc", "online_rl"]).runs
    assert [(run.method.name, run.scenario, run.method.frozen) for run in runs] == [
        (name, "offline_bc", name != "lora") for name in ("lora", "iql", "random", "bc")
    ]
    assert runs[1].encoder is runs[3].encoder
    with pytest.raises(UserError, match="VICReg is neither"), calling({"finetuner": VICReg}, "encoder", settings):
        pass


@pytest.mark.usefixtures("asked_here")
def test_its_runs_are_named_by_its_code_its_settings_and_its_behaviour(tmp_path, monkeypatch):
    def planned(games=("Breakout",), **options):
        entries = {"methods": ["x"], "baselines": [], "method_settings": {"x": {"finetuner": "mine.py", **options}}}
        flow = workflow(tmp_path / "results", games={"finetune": games}, **entries)
        return flow, *(run.job for run in flow.study.runs if run.task.game == "Breakout")

    flow, first, rival = planned()
    (tmp_path / "mine.py").write_text(f"# a comment\n{MINE}")
    assert planned(gamma=0.9)[1].path == first.path != planned(gamma=0.5)[1].path
    monkeypatch.setenv("GAIN", "2")
    _, other, same_rival = planned(["Boxing", "Breakout"])
    assert (other.path != first.path, same_rival.path) == (True, rival.path)
    with pytest.raises(UserError, match="or something that it loads, has changed"):
        make_here(flow, first)
    monkeypatch.delenv("GAIN")
    (tmp_path / "mine.py").write_text(MINE.replace("0.9", "0.8"))
    assert planned()[1].path != first.path


@pytest.mark.slow
@pytest.mark.usefixtures("asked_here")
@pytest.mark.parametrize("file", [LORA, IQL_FILE])
def test_check_passes_the_examples(capsys, file):
    with pytest.raises(SystemExit, match="0"):
        cli("check", file)
    assert "ok    the loss falls" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.usefixtures("quick_starts")
def test_evaluate_gives_a_verdict_against_cloning_and_keeps_a_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {"emulator": {"max_steps": 60}, "offline_bc": {"rows": 60}, "model": {"backbone": "tiny_cnn"}}
    result = evaluate(
        [LoRA, {"finetuner": IQL_FILE}], scale="test", games="Boxing", seeds=range(3), baselines=[], **small
    )
    assert result.scores["held_out_accuracy"].between(0, 1).all()
    saved = load_result(result.save("result.json"))
    for shown in (repr(result), repr(saved), str(verdicts(saved._ours))):
        assert "LoRA† against behavioural cloning on the same encoder (Random): " in shown

    runs, stack = result.scores.groupby("method")["file"].first(), np.zeros((4, 84, 84), np.uint8)
    assert load_policy(runs["lora"], LoRA)(stack) == load_policy(runs["lora"], finetuner=LORA)(stack)
    assert load_policy(runs["iql"], code=IQL_FILE)(stack) in range(18)
    with pytest.raises(UserError, match="trained by IQL in your own code"):
        load_policy(runs["iql"])
    cli("watch", runs["lora"], "--out", "lora.gif", "--steps", 3, "--eigencam", "--finetuner", LORA)
    assert (tmp_path / "lora.gif").exists()
