"""These checks change torch for good, so tests/training/test_fake_cuda.py runs them in a process of their own."""

import ctypes
import subprocess
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.fake_cuda.tensors import Gpu, Graph


@pytest.fixture(scope="session")
def device_in_cpp(tmp_path_factory):
    home, library = Path(torch.__file__).parent, tmp_path_factory.mktemp("fake_cuda") / "device.so"
    source = Path(__file__).with_name("device.cpp")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib", "-lc10", "-ltorch_cpu"]
    subprocess.run(["g++", source, *flags, "-o", library], check=True)
    ctypes.CDLL(library).install()
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)  # `to` then keeps each Parameter, as it does on a GPU


@pytest.fixture
def card(device_in_cpp, monkeypatch):
    card = Gpu()

    def pin(tensor):
        pinned = tensor.clone()
        pinned.pinned = True
        return pinned

    answers = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "is_bf16_supported": lambda **_: True,
        "set_device": lambda device: None,
        "get_device_name": lambda device: "fake card",
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
        "synchronize": card.synchronize,
        "get_sync_debug_mode": lambda: card.refuses_waits,
        "set_sync_debug_mode": lambda mode: setattr(card, "refuses_waits", bool(mode)),
        "mem_get_info": lambda device: (80e9, 80e9),
        "Event": lambda: SimpleNamespace(record=lambda: None, synchronize=card.synchronize),
        "Stream": object,
        "stream": nullcontext,
        "CUDAGraph": Graph,
        "graph": card.capturing,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(torch, "tensor", card.tensor)
    with card, torch.autograd.graph.saved_tensors_hooks(card.keep, lambda saved: saved):
        yield card
