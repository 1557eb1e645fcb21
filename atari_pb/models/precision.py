from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def full_precision(beside: Tensor) -> AbstractContextManager[Any]:
    """Turn autocast off, for small layers whose large outputs would lose accuracy or overflow in half precision."""
    kind = beside.device.type
    return torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()
