"""Tensors that torch takes to be on CUDA, and whose values the CPU works out.

torch then applies CUDA's autocast rules and runs real backward passes. `Gpu` adds what a GPU would: it refuses tensors
from the wrong device, notes each time that the host would wait, and records and replays graphs.
"""

import traceback
import weakref
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten, _TENSOR = torch.ops.aten, torch.tensor
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
SETTING_UP = {
    "FineTunerTrainer.__init__",
    "FrozenEncoder.fault",
    "Hardware._launch_a_kernel",
    "Hardware.to_device",
    "Optimiser.__init__",
    "Replays.__init__",
    "SACAgent.__init__",
    "feature_diagnostics",
}
"""These wait once, as a run starts or ends."""
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_PRODUCTS = (aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm, aten.baddbmm)
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=CUDA
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError(f"{func} was called outside `with Gpu()`")

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnCard({self.held})"


# torch's pytree functions would double the time of these checks.
def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _mapped(change, value):
    if isinstance(value, list | tuple):
        return type(value)(_mapped(change, each) for each in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def _held(tensor):
    return tensor.held if isinstance(tensor, OnCard) else tensor


def _written(func, args, kwargs):
    arguments = func._schema.arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    return _tensors([given.get(each.name) for each in arguments if each.alias_info and each.alias_info.is_write])


def _lstm_cell(from_input, from_state, cell, *biases):
    entering, keeping, new, leaving = (from_input + from_state + sum(biases)).chunk(4, 1)
    gates = entering.sigmoid(), keeping.sigmoid(), new.tanh(), leaving.sigmoid()
    cell = gates[1] * cell + gates[0] * gates[2]
    return gates[3] * cell.tanh(), cell, torch.cat(gates, 1)


def _lstm_cell_backward(of_output, of_cell, before, cell, gates, has_bias):
    entering, keeping, new, leaving = gates.chunk(4, 1)
    of_output, of_cell = (0 if each is None else each for each in (of_output, of_cell))
    of_cell = of_cell + of_output * leaving * (1 - cell.tanh() ** 2)
    slopes = torch.cat([entering * (1 - entering), keeping * (1 - keeping), 1 - new**2, leaving * (1 - leaving)], 1)
    of_gates = slopes * torch.cat([of_cell * new, of_cell * before, of_cell * entering, of_output * cell.tanh()], 1)
    return of_gates, of_cell * keeping, of_gates.sum(0)


_CUDA_ONLY = {aten._thnn_fused_lstm_cell: _lstm_cell, aten._thnn_fused_lstm_cell_backward_impl: _lstm_cell_backward}


def _compute(func, args, kwargs):
    if func.overloadpacket in _CUDA_ONLY:
        return _CUDA_ONLY[func.overloadpacket](*args)
    if func.overloadpacket in _PRODUCTS and (half := args[0].dtype) in (torch.float16, torch.bfloat16):
        # Tensor cores sum in fp32, and most CPUs are very slow in anything else.
        assert all(each.dtype == half for each in _tensors(args)), f"{func} got several precisions"
        return _mapped(lambda each: each.to(half), func(*_mapped(torch.Tensor.float, args), **kwargs))
    # Softmax from half to single precision has a kernel on CUDA alone.
    if func.overloadpacket in (aten._softmax, aten._log_softmax) and args[2]:
        return func(args[0].float(), args[1], False)
    if func.overloadpacket in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return func(*args[:3], args[0].dtype).to(args[3])
    return func(*args, **kwargs)


def _layout(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def _caller():
    frames = (frame for frame, _ in traceback.walk_stack(None))
    torch_folder = str(Path(torch.__file__).parent)
    code = next(each.f_code for each in frames if not each.f_code.co_filename.startswith((torch_folder, __file__)))
    return code.co_qualname.partition(".<locals>")[0]


class Gpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()
        """By the function that made the host wait."""
        self.launches = self.most_kept = 0
        self.convolved = set()
        """The sizes of the batches that convolutions have seen."""
        self.refuses_waits = False
        self._kept, self._keepers, self._graph = {}, Counter(), None

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which spares importing it

    def wait(self):
        if self.refuses_waits or self._graph is not None:
            raise RuntimeError("called a synchronizing CUDA operation")
        self.waits[_caller()] += 1

    def synchronize(self, device=None):
        self.wait()

    @staticmethod
    def tensor(*arguments, device=None, **more):
        """torch's own hides its copy to the device from dispatch modes."""
        return _TENSOR(*arguments, **more).to(device)

    def _check(self, func, args, kwargs, tensors):
        kind, on_host = func.overloadpacket, [each for each in tensors if not isinstance(each, OnCard)]
        if kind in (aten._to_copy, aten.copy_):
            source = args[kind is aten.copy_]
            target = args[0].device if kind is aten.copy_ else kwargs.get("device") or source.device
            unblocked = kwargs.get("non_blocking") or (len(args) > 2 and args[2])
            pinned = getattr(source, "pinned", False) or (
                kind is aten._to_copy and source.is_cuda
            )  # as torch allocates it
            if source.device.type != target.type and not (unblocked and pinned):
                self.wait()
            return
        if kind in _INDEXING and isinstance(args[0], OnCard):
            indices = _tensors(args[1])
            if any(each.dtype == torch.bool or not isinstance(each, OnCard) for each in indices):
                self.wait()
            on_host = [each for each in on_host if not any(each is index for index in indices)]
        elif _READS_VALUES.intersection(func.tags) or kind is aten._linalg_check_errors:
            self.wait()
        if len(on_host) < len(tensors) and any(each.dim() for each in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, and {func} got cuda:0 and cpu")
        if kind is aten._fused_adamw_:
            if on_host or any(len({tuple(_layout(each)) for each in row}) > 1 for row in zip(*args[:4], strict=True)):
                raise RuntimeError("weights, gradients and moments must have the same device and layout")
        elif kind is aten.convolution:
            self.convolved.add(len(args[0]))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors, target = _tensors((args, *kwargs.values())), kwargs.get("device")
        arrives = target is not None and target.type == "cuda"
        if not (arrives or any(isinstance(each, OnCard) for each in tensors)):
            return func(*args, **kwargs)
        self._check(func, args, kwargs, tensors)
        plain = {name: _mapped(_held, value) for name, value in kwargs.items()} | ({"device": CPU} if arrives else {})
        written = _written(func, args, kwargs) if func._schema.is_mutable else []
        reshapes = func.is_view or torch.Tag.inplace_view in func.tags
        if self._graph is not None and not reshapes:
            self._graph.overwritten += [(each.held, each.held.clone()) for each in written]
        result = _compute(func, _mapped(_held, args), plain)
        if self._graph is None:
            self.launches += not reshapes
        elif not reshapes:
            # A number from the host is fixed at the value that it has now.
            fixed = _mapped(lambda each: each.held if isinstance(each, OnCard) else each.clone(), args)
            self._graph.kernels.append((func, fixed, plain, [] if written else _tensors(result)))
        if written:
            if reshapes:
                torch.Tensor.data.__set__(written[0], OnCard(written[0].held))
            return None if result is None else written[0]
        return _mapped(OnCard, result) if arrives or target is None else result

    @contextmanager
    def capturing(self, graph, stream=None):
        """As on a GPU, the kernels take no effect until they are replayed."""
        self._graph = graph
        try:
            yield
        finally:
            self._graph = None
            with torch.no_grad():
                for tensor, before in reversed(graph.overwritten):
                    tensor.copy_(before)

    def keep(self, tensor):
        """Counts what autograd saves for a backward pass, for as long as it holds it."""
        saved = tensor.detach()
        if isinstance(tensor, OnCard):
            storage = tensor.held.untyped_storage()
            self._kept[place := storage.data_ptr()] = storage.nbytes()
            self._keepers[place] += 1
            self.most_kept = max(self.most_kept, sum(self._kept.values()))
            weakref.finalize(saved, self._release, place)
        return saved

    def _release(self, place):
        self._keepers[place] -= 1
        if not self._keepers[place]:
            del self._kept[place]


class Graph:
    """The same kernels on the same memory, with none of the Python between them."""

    def __init__(self):
        self.kernels, self.overwritten = [], []

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, results in self.kernels:
            for result, again in zip(results, _tensors(_compute(func, args, kwargs)), strict=False):
                result.copy_(again)
