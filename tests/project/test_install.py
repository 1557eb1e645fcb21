"""An install that cannot work stops before it downloads anything."""

import runpy

import pytest

from tests.support.studies import ROOT

problem = runpy.run_path(str(ROOT / ".ci" / "check_system.py"))["problem"]


@pytest.mark.parametrize(
    ("system", "words"),
    [
        (("3.9.18", "Linux", "x86_64", ""), "Python 3.9.18"),
        (("3.12.1", "Darwin", "x86_64", "14.2"), "Intel Macs"),
        (("3.12.1", "Darwin", "arm64", "13.6.1"), "macOS 14"),
        (("3.12.1", "Windows", "AMD64", ""), "WSL"),
    ],
)
def test_a_system_without_wheels_is_named(system, words):
    assert words in problem(*system)


@pytest.mark.parametrize("system", [("3.11.0", "Linux", "aarch64", ""), ("3.13.0rc1", "Darwin", "arm64", "15.0")])
def test_others_pass(system):
    assert not problem(*system)
