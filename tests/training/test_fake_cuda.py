"""The CUDA path without a GPU. docs/contributing.md says what the fake card can and cannot show."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.studies import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="fake CUDA tensors need Linux and g++")
def test_every_objective_and_scenario_runs_on_a_fake_card():
    checks = sorted((ROOT / "tests" / "fake_cuda").glob("check_*.py"))
    assert checks
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", *checks],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
