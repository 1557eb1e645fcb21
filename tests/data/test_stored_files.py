"""Stored files vouch for themselves."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from atari_pb import UserError, files, open_slice
from atari_pb.data import slice_file
from atari_pb.files import check_stamp, read_json, read_tensor_header
from atari_pb.models.tensor_file import load_tensors
from atari_pb.scenarios.run_file import read_run
from atari_pb.study.jobs import policy_path
from atari_pb.training.resume import Resume, State
from tests.released.unpack import unpack
from tests.support.jobs import make_here, workflow
from tests.support.studies import numbered_slice

TINY = {
    "methods": ["random"],
    "seeds": [0, 1],
    "games": {"finetune": ["Surround"]},
    "model": {"backbone": "tiny_cnn", "hidden": 4, "latent": 4},
    "expert": {"rows": 100, "rainbow": {"steps": 104}},
    "emulator": {"max_steps": 20},
    "report": {"probe_rows": 20},
}


def tensors(kind):
    def read(path):
        found, header = load_tensors(path, kind, 2)
        return header, {name: (each.dtype, each.shape, each.numpy().tobytes()) for name, each in found.items()}

    return read


def whole_slice(path):
    piece = open_slice(path)
    return (
        piece.header,
        [np.asarray(each).tolist() for each in (piece.actions, piece.rewards, piece.terminals, piece.truncations)],
        piece.frames[:].tobytes(),
    )


def probe(path):
    check_stamp(path, content := read_json(path), "probe", 2)
    return content


READERS = {
    "slice": whole_slice,
    "encoder": tensors("encoder"),
    "header": read_tensor_header,
    "agent": tensors("agent"),
    "policy": tensors("policy"),
    "state": tensors("resume state"),
    "run": read_run,
    "reference": read_run,
    "probe": probe,
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    planner = workflow(folder, **TINY)
    run = planner.study.runs[0].job
    (encoder,), (piece,) = run.inputs["encoder"], run.inputs["slices"]
    jobs = {"run": run, "slice": piece, "encoder": encoder, "header": encoder, "agent": piece.inputs["agent"][0]}
    jobs |= {
        "reference": planner.study.normalisers[planner.study.tasks[0]].random,
        "probe": planner.study.probes[0][1],
    }
    paths = {kind: make_here(planner, job) for kind, job in jobs.items()}
    Resume(folder / "state" / "state", run.spec).save(
        State(load_tensors(policy_path(run.path), "policy", 2)[0], {"step": 400})
    )
    return folder, paths | {"policy": policy_path(run.path), "state": folder / "state" / "state"}


@pytest.mark.parametrize("kind", READERS)
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
@pytest.mark.slow
def test_no_flipped_bit_gives_another_value_in_silence(stored, kind, seed):
    folder, paths = stored
    good, rng, flipped = paths[kind].read_bytes(), np.random.default_rng(seed), folder / f"flipped {kind}"
    expected = READERS[kind](paths[kind])
    # Headers are a small part of a file, and have a share of the flips to themselves.
    for place in (*rng.integers(len(good), size=8), *rng.integers(min(len(good), 4000), size=16)):
        flipped.unlink(missing_ok=True)
        flipped.write_bytes(good[:place] + bytes([good[place] ^ 1 << rng.integers(8)]) + good[place + 1 :])
        try:
            assert READERS[kind](flipped) == expected
        except UserError as error:
            assert str(flipped) in str(error)


@pytest.mark.slow
def test_a_file_must_match_the_spec_in_its_name(stored, tmp_path):
    shutil.copytree(stored[0], tmp_path, dirs_exist_ok=True)
    planner = workflow(tmp_path, **TINY | {"pretrain": {"seeds": [0, 1]}, "expert": TINY["expert"] | {"rows": 29}})
    first, second, *_, other = (run.job for run in planner.study.runs)
    shutil.copy(make_here(planner, first), second.path)
    with pytest.raises(UserError, match="other settings than its name says"):
        read_run(second.path, second.spec)
    for role, source in (("encoder", first.inputs["encoder"][0].path), ("slices", stored[1]["slice"])):
        shutil.copy(source, other.inputs[role][0].path)
        with pytest.raises(UserError, match=f"{other.inputs[role][0].name}.* other settings than its name says"):
            make_here(planner, other)
        other.inputs[role][0].path.unlink()


def test_a_changed_score_shows_in_a_run_of_version_1(tmp_path):
    path = next(unpack(tmp_path).glob("results/runs/offline_bc/Pong/*"))
    score = read_run(path)["score"]
    path.write_text(path.read_text().replace(f'"score": {score}', f'"score": {score + 4}', 1))
    with pytest.raises(UserError, match="not its episodes' mean"):
        read_run(path)


def test_a_slices_identity_is_its_content_whatever_wrote_it(monkeypatch):
    def header(rewards=(0, 1, 0)):
        return numbered_slice(rewards, [""] * 3).opened().header

    first = header()
    assert header((0, 0, 1))["sha256"] != first["sha256"]
    monkeypatch.setattr(files, "package_versions", lambda: {"torch": "9"})
    monkeypatch.setattr(slice_file, "BLOCK_ROWS", 2)  # other compressed bytes, as another zstd would give
    assert (header()["sha256"], header()["arrays_sha256"] == first["arrays_sha256"]) == (first["sha256"], False)
