"""Eigen-CAM: a saliency map from the first principal component of a backbone's features."""

import numpy as np


def eigencam(features: np.ndarray) -> np.ndarray:
    """The Eigen-CAM of a (channels, height, width) feature map: a (height, width) map in [0, 1].

    Positions are projected on their first principal component. Its sign is arbitrary, so it is chosen to
    make the third moment positive: the few positions that stand out from the rest are the bright ones.
    """
    positions = features.reshape(len(features), -1).T.astype(float)
    left, singular, _ = np.linalg.svd(positions - positions.mean(0), full_matrices=False)
    projection = left[:, 0] * singular[0]
    bright = np.maximum(projection if (projection**3).sum() >= 0 else -projection, 0)
    flat = bright.max() <= 1e-9 * np.abs(positions).max()
    return (np.zeros_like(bright) if flat else bright / bright.max()).reshape(features.shape[1:])
