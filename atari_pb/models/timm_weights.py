"""Loading weights into a timm model, and accounting for every tensor of the checkpoint and of the model."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from atari_pb.errors import UserError
from atari_pb.models.checkpoint import some_of, tensors_in

_HEAD_OR_DECODER = re.compile(
    r"head|classif|decoder|logits|^aux|^fc|predict|^project|^proj$|^attn_?pool$|^last_linear$|^mask_token$",
    re.IGNORECASE,
)
COUNTER = "num_batches_tracked"  # no output depends on it, and older files lack it


class Loading(TorchFunctionMode):
    """Records which tensors timm loads, since timm renames and resizes tensors, and silently skips some."""

    def __init__(self, source: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._source = dict(source)
        self._read = set[int]()
        self._loaded: dict[int, Tensor] = {}
        self._unexpected = list[str]()
        self.happened = False

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__:  # timm copies its configuration, and with it the whole checkpoint
            return args[0]
        result = function(*args, **kwargs or {})
        if any(tensors_in(result)):  # and not just a shape
            self._read.update(id(tensor) for _, tensor in tensors_in([args, kwargs]))
        return result

    @contextmanager
    def recording(self) -> Iterator[None]:
        load_state_dict = nn.Module.load_state_dict

        def load(model: nn.Module, state: Mapping[str, Tensor], strict: bool = True, assign: bool = False) -> Any:
            found = load_state_dict(model, state, strict=False, assign=assign)
            own = model.state_dict(keep_vars=True)
            self._loaded |= {id(own[key]): own[key] for key in own.keys() - found.missing_keys}
            self._read.update(id(state[key]) for key in found.unexpected_keys if key in state)
            self._unexpected += found.unexpected_keys
            self.happened = True
            return found

        with patch.object(nn.Module, "load_state_dict", load), self:
            yield

    def unused_keys(self, model: nn.Module, whole: Collection[str], place: object, name: str) -> list[str]:
        """Return the checkpoint's unused keys. Raise `UserError` if a backbone weight is unused or missing.

        `whole` has the model's keys from before `features_only` truncated it.
        """
        own = model.state_dict(keep_vars=True)
        missing = [key for key in own if id(own[key]) not in self._loaded and not key.endswith(COUNTER)]
        computed = {key for key, _ in model.named_buffers()} - own.keys()
        dropped = [key for key, tensor in self._source.items() if id(tensor) not in self._read]
        unused = [key for key in (*self._unexpected, *dropped) if not (key in computed or key.endswith(COUNTER))]
        # timm's key mapping drops tensors that it knows are unused, but some mappings also drop extra blocks.
        kinds = {re.sub(r"\d+", "", key) for key in self._source.keys() - dropped}
        stray = [
            key
            for key in unused
            if not (key in whole or _HEAD_OR_DECODER.search(key.partition(".")[0]))
            and (key in self._unexpected or re.sub(r"\d+", "", key) in kinds)
        ]
        faults = [f"has no weights for {some_of(missing)}"] if missing else []
        faults += [f"has {some_of(stray)}, for which the model has no place"] if stray else []
        if faults:
            raise UserError(
                f"{place} does not fit timm:{name}: it {', and '.join(faults)}. "
                "Give the name and the `arguments` of the model that it was saved from."
            )
        return [key for key in unused if key not in whole]
