"""What `evaluate` and `pretrain` make of their arguments, before any job."""

from pathlib import Path

import pytest

import atari_pb
from atari_pb.api.call import Call, calling

pytestmark = pytest.mark.usefixtures("quick_starts")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_names_of_64_characters_are_kept_and_longer_ones_stay_apart():
    names = ["a" * 63 + "1", "a" * 63 + "2", "b" * 64 + "1", "b" * 64 + "2"]
    with calling(dict.fromkeys(names, "atc"), "encoder", {"scale": "test"}) as call:
        planned = [method.name for method in call.study(methods=call.names).main.methods]
    assert planned[:2] == names[:2] and len(set(planned)) == 4


def test_pretrain_reads_a_configfile_and_its_keywords_win(monkeypatch):
    made = []
    monkeypatch.setattr(Call, "make", lambda call, study, targets, first: made.append((study, *targets)))
    Path("mine.yaml").write_text("scale: test\npretrain: {epochs: 3, batch_size: 6}\nmethods: [bc]")
    path = atari_pb.pretrain("atc", configfile="mine.yaml", pretrain={"epochs": 5})
    ((study, job),) = made
    assert (study.settings.scale, job.spec.training.epochs, job.spec.training.batch_size) == ("test", 5, 6)
    assert path == job.path and path.name.startswith("atc-")
