from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from atari_pb.objectives import (
    Batch,
    Loss,
    Objective,
    Parts,
    Targets,
    Window,
    classify,
    full_precision,
    local_and_final,
)
from atari_pb.objectives.atc_parts import Contraster, compressor
from atari_pb.specs.fields import Few, Natural, Share, Size


class STDIM(Objective):
    """Spatio-temporal DeepInfoMax: contrast a stack's features with its local features `future` steps later.

    Let c be the final feature map's code, u_p the local features at position p, and k_p the momentum encoder's later
    local features. With `Contraster` heads G and H, L = mean_p InfoNCE(G(c), k_p) + mean_p InfoNCE(H(u_p), k_p).
    """

    def __init__(
        self,
        parts: Parts,
        *,
        future: Few,
        code: Size,
        hidden: Annotated[Natural, Field(le=1_000_000)],
        keep_rate: Share,
    ) -> None:
        super().__init__(parts)
        self.window = Window(stacks=(0, future))
        self.keep_rates = (keep_rate, keep_rate)
        self.average = self.moving_average_of(parts.backbone)
        channels = parts.local_shape[0]
        self.compressor = compressor(parts, code)
        self.from_code, self.from_place = Contraster(code, hidden, channels), Contraster(channels, hidden, channels)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        local, _ = local_and_final(self.average, batch.stack(self.window.stacks[1]) / 255)
        return {"places": local.flatten(2).mT}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        local, final = local_and_final(self.backbone, batch.stack(0) / 255)
        candidates = targets.whole_batch["places"].float()
        labels = batch.rows[:, None].expand(-1, candidates.shape[1])
        from_code, from_places = self.from_code(self.compressor(final)), self.from_place(local.flatten(2).mT)
        with full_precision(candidates):
            overall, overall_metrics = classify(torch.einsum("nc,bpc->npb", from_code.float(), candidates), labels)
            by_place, place_metrics = classify(torch.einsum("npc,bpc->npb", from_places.float(), candidates), labels)
        metrics = {"accuracy": overall_metrics["accuracy"], "local_accuracy": place_metrics["accuracy"]}
        return overall + by_place, metrics
