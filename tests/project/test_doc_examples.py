"""The docs' Python examples run, in order within each page, at the smallest scale."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import atari_pb
from atari_pb.config.loading import read_yaml
from atari_pb.objectives import Objective, Window, classify
from atari_pb.specs.validation import merged
from tests.support.studies import ROOT

PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]
TINY = {key: read_yaml(ROOT / "scales" / "test.yaml")[key] for key in ("emulator", "online_rl", "play")} | {
    "scale": "test",
    "games": {"pretrain": ["Breakout"], "finetune": ["Breakout"]},
    "seeds": [0],
    "baselines": ["random"],
}
SMALLER = {"[500, 2000, 8000]": "[50, 100]", '"updates": 300': '"updates": 4'}


def build(depth: int = 1):
    return nn.Sequential(nn.Conv2d(4, 8, 14, 14), *(nn.ReLU() for _ in range(depth)))


class MyObjective(Objective):
    window = Window(actions=1)

    def __init__(self, parts):
        super().__init__(parts)
        self.encoder, self.head = parts.encoder(), parts.head(parts.actions)

    def loss(self, batch, targets):
        return classify(self.head(self.encoder(batch.view(0), batch.games), batch.games), batch.actions[:, 0])


def readers_names():
    """The names that the docs leave to the reader."""
    rng, network = np.random.default_rng(0), build()
    data = {
        "frames": rng.integers(256, size=(300, 84, 84), dtype=np.uint8),
        "actions": rng.integers(6, size=300),
        "rewards": np.zeros(300),
        "terminals": np.arange(300) % 100 == 99,
    }
    networks = {"my_module": network, "net": network, "early": network, "late": build()}
    return {"MyObjective": MyObjective, "build": build, **networks, **data}


def at_the_smallest_scale(function, results):
    def call(subject, **settings):
        settings.pop("pretrain", None)
        return function(subject, **merged(settings | TINY, {"paths": {"results": str(results)}}))

    return call


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All pages share their results, so that each job runs once."""
    return tmp_path_factory.mktemp("examples")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_a_pages_examples_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name in ("evaluate", "pretrain"):
        monkeypatch.setattr(atari_pb, name, at_the_smallest_scale(getattr(atari_pb, name), "results"))
    text, names = page.read_text(), {"atari_pb": atari_pb, **readers_names()}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        for large, small in SMALLER.items():
            block = block.replace(large, small)
        if file := re.match(r"# (\w+\.py)", block):
            Path(file[1]).write_text(block)
        if "theirs.json" in block:
            atari_pb.evaluate("random").save("theirs.json")
        code = compile(block, page.name, "exec")
        if all(map(find_spec, re.findall(r"^(?:from|import) (\w+)", block, re.MULTILINE))):
            exec(code, names)
    if "result" in names:
        assert names["result"].scores["score"].notna().all()
