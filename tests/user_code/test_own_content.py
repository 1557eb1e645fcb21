"""What a user brings in files is known by its code, the modules that it imports, and what it does."""

import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from atari_pb import UserError, load_encoder
from atari_pb.user_code.hashing import code_hash, local_modules
from tests.support.jobs import make, make_here, workflow
from tests.support.studies import ROOT, cli

pytestmark = pytest.mark.usefixtures("quick_starts")

NETWORK = """
import numpy as np, safetensors.torch, torch
from torch import nn
class Net(nn.Conv2d):
    def forward(self, images):
        return super().forward(images) * self.gain
def build():
    net = Net(4, 2, 14, 14, bias=False)
    net.gain = 1
    {line}
    return net
"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(getattr(sys.modules[name], "__file__", "")):
            del sys.modules[name]


def write(**files):
    for name, text in files.items():
        path = Path(name.replace("__", "/", 1) + ".py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def planned(**own):
    short = {"offline_bc": {"rows": 20, "epochs": 1}, "emulator": {"max_steps": 20}}
    planner = workflow("results", methods=["own"], baselines=[], method_settings={"own": own}, **short)
    run = planner.study.runs[0].job
    return planner, run.inputs["encoder"][0], run


def test_every_way_of_importing_a_neighbour_is_seen():
    write(
        code__main="import os, numpy, beside, tools.a\nfrom shared import thing\ndef f():\n    import lazy\n",
        code__beside="import importlib\nimportlib.import_module('named')\n",
        code__lazy="import beside\n",
        code__unused="",
        named="",
        shared="",
        tools__a="from . import b\nfrom .c import d\n",
        tools__b="",
        tools__c="d = 1\n",
    )
    main = Path("code/main.py")
    assert sorted(local_modules(main)) == ["beside", "lazy", "named", "shared", "tools.a", "tools.b", "tools.c"]
    first = code_hash(main)
    write(tools__c="d = 1  # a comment\n", code__unused="changed = True\n")
    assert code_hash(main) == first
    write(tools__c="d = 2\n")
    assert code_hash(main) != first


def test_a_folder_that_the_file_puts_on_the_path_is_seen():
    write(main="import sys\nsys.path.append('vendor')\nimport theirs\n", vendor__theirs="")
    assert list(local_modules(Path("main.py"))) == ["theirs"]


@pytest.mark.slow
def test_an_objective_whose_base_is_a_neighbours_is_checked(capsys):
    write(
        code__base=(ROOT / "examples" / "time_order.py").read_text(),
        code__mine="from base import TimeOrder\nclass Mine(TimeOrder): ...\n",
    )
    with pytest.raises(SystemExit, match="0"):
        cli("check", "code/mine.py", "--set", "longest_gap=2")
    assert capsys.readouterr().out.startswith("Mine on tiny_cnn")


def test_an_edited_helper_makes_another_encoder_and_stops_a_waiting_job():
    write(code__net=NETWORK.format(line="from helper import GAIN; net.gain = GAIN"), code__helper="GAIN = 1\n")
    planner, encoder, run = planned(encoder="code/net.py:build")
    make_here(planner, encoder)
    assert load_encoder(encoder.path, "code/net.py").network.gain == 1
    write(other__net=Path("code/net.py").read_text(), other__helper="GAIN = 3\n", code__helper="GAIN = 2\n")
    assert load_encoder(encoder.path, "other/net.py").network.gain == 3
    assert planned(encoder="code/net.py:build")[2].path != run.path
    with pytest.raises(UserError, match="gives other features"):
        make_here(planner, run)


@pytest.mark.parametrize(
    "line", ["net.load_state_dict(torch.load('w.bin'))", "net.load_state_dict(safetensors.torch.load_file('w.bin'))"]
)
@pytest.mark.slow
def test_weights_that_a_function_loads_are_part_of_its_name(line):
    def save(value):
        (safetensors.torch.save_file if "safetensors" in line else torch.save)(
            {"weight": torch.full((2, 4, 14, 14), value)}, "w.bin"
        )

    write(net=NETWORK.format(line=line))
    save(1.0)
    planner, first, run = planned(encoder="net.py:build")
    make_here(planner, first)
    assert planned(encoder="net.py:build")[1].path == first.path
    save(2.0)
    assert make_here(planner, run).exists()  # on the stored weights, which its name stands for
    planner, second, other_run = planned(encoder="net.py:build")
    assert other_run.path != run.path
    assert load_encoder(make_here(planner, second), "net.py").network.weight.mean() == 2
    save(1.0)
    assert planned(encoder="net.py:build")[1].path == first.path
    Path("w.bin").unlink()
    with pytest.raises(UserError, match=r"net.py cannot be run: FileNotFoundError.*w\.bin.*line 10"):
        planned(encoder="net.py:build")


@pytest.mark.slow
def test_a_file_that_an_objective_reads_is_part_of_its_name():
    source = (ROOT / "examples" / "time_order.py").read_text()
    write(mine=source.replace("self.longest_gap = longest_gap", "self.longest_gap = int(open('gap.txt').read())"))
    Path("gap.txt").write_text("2")
    planner, first, _ = planned(objective="mine.py", epochs=0.2)
    make(planner, first)
    assert planned(objective="mine.py", epochs=0.2)[1].path == first.path
    Path("gap.txt").write_text("3")
    assert planned(objective="mine.py", epochs=0.2)[1].path != first.path


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.gain = np.random.default_rng().uniform(1, 1e6)", "other features"),
        ("net.weight.data.fill_(np.random.default_rng().uniform())", None),
    ],
)
@pytest.mark.slow
def test_no_two_seeds_meet_different_encoders(line, message):
    write(net=NETWORK.format(line=line))
    planner, encoder, run = planned(encoder="net.py:build")
    make_here(planner, encoder)
    if message is None:  # every job loads the weights that were drawn first
        assert make_here(planner, run).exists()
        assert planned(encoder="net.py:build")[2].path == run.path
    else:
        with pytest.raises(UserError, match=message):
            make_here(planner, run)


def test_a_checkpoint_that_is_overwritten_before_its_job_is_refused():
    planner = workflow("results", methods=["random"], pretrain={"seeds": [0, 1]})
    first, second = (make_here(planner, run.job.inputs["encoder"][0]) for run in planner.study.runs)
    shutil.copy(first, "best.safetensors")
    planner, encoder, _ = planned(encoder="best.safetensors")
    shutil.copy(second, "best.safetensors")
    assert planned(encoder="best.safetensors")[1].path != encoder.path
    with pytest.raises(UserError, match="has changed since the workflow started"):
        make_here(planner, encoder)


def test_a_package_that_pip_put_into_the_users_folder_is_not_read():
    write(nets="import big, helper", big="", helper="")
    Path("big-1.0.dist-info").mkdir()
    Path("big-1.0.dist-info/RECORD").write_text("big.py,sha256=x,0\nbig-1.0.dist-info/RECORD,,\n")
    assert list(local_modules(Path("nets.py"))) == ["helper"]
