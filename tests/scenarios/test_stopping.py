"""Training stops soon after a signal, wherever it is, and holds on to nothing once it has ended."""

import gc
import signal
import subprocess
import sys
import time
import weakref

import pytest
import torch

from atari_pb.errors import Interrupted
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.feature_cache import FeatureCache
from atari_pb.scenarios.loop import train, train_together
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import HostCopy
from atari_pb.training.resume import Resume
from tests.scenarios.test_together import specs_of
from tests.support.studies import on_cpu


def trainer_of(spec, backbone=None, workspace=None):
    torch.manual_seed(0)
    backbone = backbone or torch.nn.Conv2d(4, 2, 14, 14)
    return SCENARIOS[spec.step].trainer(spec, backbone, trial_slices(20)[1:], workspace or on_cpu())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_encoding_of_views_and_the_run_goes_on_to_the_same_weights(tmp_path, number):
    spec, passes = specs_of("offline_bc", epochs=3, view_epochs=2, cached_views=4)[0], []
    calm, stopped, resumed = (trainer_of(spec) for _ in range(3))
    stopped.backbone.register_forward_hook(lambda *_: passes.append(signal.raise_signal(number)))
    with pytest.raises(Interrupted):
        train(stopped, Resume(tmp_path / "state"))
    assert len(passes) == 1 and (tmp_path / "state").exists()
    assert train(resumed, Resume(tmp_path / "state")) == train(calm)
    torch.testing.assert_close(resumed.head.state_dict(), calm.head.state_dict(), rtol=0, atol=0)


def test_a_step_that_goes_on_after_a_signal_is_given_up_and_a_save_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("atari_pb.training.resume._GRACE_SECONDS", 0.01)
    saved = []

    def save():
        signal.raise_signal(signal.SIGTERM)
        while not resume._overdue:
            time.sleep(0.01)
        time.sleep(0.05)
        saved.append(True)

    resume = Resume(tmp_path / "state", every_minutes=0)
    with pytest.raises(Interrupted), resume.catching_signals():
        resume.save_if_due(1, save)
    assert saved
    with pytest.raises(Interrupted), Resume(tmp_path / "state").catching_signals():
        signal.raise_signal(signal.SIGTERM)
        time.sleep(60)


_NEVER_BACK_IN_PYTHON = """
import hashlib, os, pathlib, signal, threading
from atari_pb.training import resume
resume._GRACE_SECONDS = resume._UNWINDING_SECONDS = 0.01
with resume.Resume(pathlib.Path("state")).catching_signals():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""


@pytest.mark.slow
def test_a_job_ends_even_inside_one_long_native_call_such_as_a_backward_pass(tmp_path):
    ended = subprocess.run(
        [sys.executable, "-c", _NEVER_BACK_IN_PYTHON], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 130 and "run again to resume from the start" in ended.stderr


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [("offline_bc", {"cached_views": 2, "epochs": 1}), ("online_rl", {"refreshed_views": 2, "steps": 22})],
)
def test_no_cache_or_result_in_flight_outlives_training(monkeypatch, scenario, settings):
    made = weakref.WeakSet()
    for kind in (FeatureCache, HostCopy):
        monkeypatch.setattr(kind, "__init__", lambda *given, init=kind.__init__: made.add(given[0]) or init(*given))
    place = on_cpu()
    trainer = trainer_of(specs_of(scenario, **settings)[0], workspace=place)
    trainer.encoder.backbone.register_forward_hook(lambda *_: sizes.append(len(made)))
    sizes = []
    gc.disable()
    try:
        train_together([trainer], [Resume()], [place.tensorboard])
        assert max(sizes) and not made
    finally:
        gc.enable()
