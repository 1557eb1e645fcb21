"""A loss over the whole batch, in one file. docs/extending.md walks through it."""

import torch
from torch import Tensor, nn

from atari_pb.objectives import Batch, Loss, Parts, Targets, WholeBatchObjective


class VICReg(WholeBatchObjective):
    """Two views of a stack should agree, while each dimension varies over the batch, and apart from the others.

    With z and z' the expanded views, C their covariance over the batch, and d their width:
    L = invariance mean (z - z')^2
        + sum over z and z' of ( variance / 2 mean_i max(0, 1 - sqrt C_ii) + covariance / d sum_{i != j} C_ij^2 )
    """

    def __init__(
        self, parts: Parts, *, width: int = 256, invariance: float = 25, variance: float = 25, covariance: float = 1
    ) -> None:
        super().__init__(parts)
        self.weights = {"invariance": invariance, "variance": variance, "covariance": covariance}
        self.encoder = parts.encoder()
        self.expander = nn.Sequential(
            nn.Linear(parts.latent, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width, bias=False)
        )

    # This sees a few rows at a time, and does the costly work.
    def embed(self, batch: Batch) -> dict[str, Tensor]:
        return {view: self.encoder(batch.view(0, draw=view), batch.games) for view in ("one", "other")}

    # This sees every row of the step, so BatchNorm and statistics belong here.
    def batch_loss(self, embeddings: dict[str, Tensor], targets: Targets) -> Loss:
        one, other = self.expander(embeddings["one"]), self.expander(embeddings["other"])
        centred = torch.stack([one - one.mean(0), other - other.mean(0)])
        matrices = centred.mT @ centred / (len(one) - 1)  # torch.cov would make the host wait for a GPU
        variances = matrices.diagonal(dim1=1, dim2=2)
        terms = {
            "invariance": (one - other).square().mean(),
            "variance": (1 - (variances + 1e-4).sqrt()).relu().mean(),
            "covariance": (matrices - variances.diag_embed()).square().sum() / one.shape[1],
        }
        return sum(self.weights[name] * term for name, term in terms.items()), terms
