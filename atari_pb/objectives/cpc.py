import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import as_images
from atari_pb.objectives import Batch, Loss, Parts, Targets, WholeBatchObjective, Window, full_precision, info_nce
from atari_pb.objectives.atc_parts import compressor
from atari_pb.specs.fields import Few, Length, Positive, Size


class CPC(WholeBatchObjective):
    """Contrastive predictive coding: an LSTM reads the stacks' codes z, and a linear map W_k predicts k steps ahead.

    With actions a and rewards r, let h_t = LSTM(z_t, a_{t-1}, r_{t-1}). Steps t and j exclude the first `warm_up`.
    L = mean over t and k of -log( exp(W_k h_t . z_{t+k}) / sum_j exp(W_k h_t . z_j) ), where j ranges over the batch.
    """

    def __init__(self, parts: Parts, *, warm_up: Few, gaps: Length, code: Size, reward_scale: Positive = 1.0) -> None:
        super().__init__(parts)
        self.gaps, self.actions, self.reward_scale = gaps, parts.actions, reward_scale
        # The window starts one step early, to include the action and reward before the first stack.
        self.window = Window(
            stacks=tuple(range(1, warm_up + gaps + 2)), actions=warm_up + gaps + 1, rewards=warm_up + gaps + 1
        )
        self.encoder = nn.Sequential(parts.backbone, compressor(parts, code))
        self.lstm = nn.LSTM(code + parts.actions + 1, code, batch_first=True)
        self.maps = nn.ModuleList(nn.Linear(code, code) for _ in range(gaps))

    def embed(self, batch: Batch) -> dict[str, Tensor]:
        images = as_images(torch.stack([batch.stack(step) for step in self.window.stacks], 1).flatten(0, 1))
        codes = self.encoder(images).float().unflatten(0, (len(batch), -1))
        one_hot = batch.actions[..., None] == torch.arange(self.actions, device=codes.device)
        with full_precision(codes):
            contexts, _ = self.lstm(torch.cat([codes, one_hot, self.reward_scale * batch.rewards[..., None]], 2))
        scored = contexts[:, -self.gaps - 1 :]
        predictions = [layer(scored[:, :-gap]) for gap, layer in enumerate(self.maps, 1)]
        return {"codes": codes[:, -self.gaps - 1 :], "predictions": torch.cat(predictions, 1)}

    def batch_loss(self, embeddings: dict[str, Tensor], targets: Targets) -> Loss:
        codes = embeddings["codes"]
        numbers = torch.arange(codes.shape[0] * codes.shape[1], device=codes.device).view(codes.shape[:2])
        positives = torch.cat([numbers[:, gap:] for gap in range(1, self.gaps + 1)], 1)
        losses, metrics = info_nce(embeddings["predictions"].flatten(0, 1), codes.flatten(0, 1), positives.flatten())
        return losses.mean(), metrics
