"""Weigh experts by the class shares that they give to held-out pixels."""

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from skhyper._core import Floats

_PULL = 0.05  # toward the prior, as a share of the best expert's loss
_LEAST_WEIGHT = 0.05
_LEAST_GAIN = 0.005  # in the mean squared error of a pixel's shares
_USUAL_SHARPNESS = 5.0


def _weights(shares: Floats, targets: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """Return the weights of non-negative least squares, pulled to a prior, and each loss."""
    flat, wanted = shares.reshape(len(shares), -1), targets.ravel()
    pull = np.sqrt(_PULL * ((flat - wanted) ** 2).sum(axis=1).min() + 1e-9)
    design = np.vstack([flat.T, pull * np.eye(len(prior))])
    weights = optimize.nnls(design, np.r_[wanted, pull * prior])[0]
    weights = np.where(weights >= _LEAST_WEIGHT * weights.sum(), weights, 0)
    weights = weights / weights.sum() if weights.any() else prior
    return weights, ((np.tensordot(weights, shares, 1) - targets) ** 2).sum(axis=1)


def mix(shares: Floats, targets: Floats, n_spectral: int) -> Floats:
    """Return the weight of each expert, from shares ``(experts, pixels, classes)``.

    The first `n_spectral` experts have half of the prior. They keep all the weight unless the
    others help by more than a standard error, as those cost far more time and need images.
    """
    n_spatial = len(shares) - n_spectral
    prior = np.repeat([1 / n_spectral, 1 / max(n_spatial, 1)], [n_spectral, n_spatial])
    if not len(targets):
        return np.asarray(prior / prior.sum())
    weights, losses = _weights(shares, targets, prior / prior.sum())
    plain, plain_losses = _weights(shares[:n_spectral], targets, prior[:n_spectral])
    gains = plain_losses - losses
    helps = gains.mean() - gains.std() / np.sqrt(len(gains)) > _LEAST_GAIN
    return weights if helps else np.pad(plain, (0, n_spatial))


def sharpness(shares: Floats, targets: Floats) -> float:
    """Return the factor for which the softmax of the shares fits the targets best."""
    n_pixels, n_classes = targets.shape
    if not n_pixels:
        return _USUAL_SHARPNESS
    targets = (n_pixels * targets.astype(float) + 1 / n_classes) / (n_pixels + 1)  # never certain
    result = optimize.minimize_scalar(
        lambda factor: -(targets * log_softmax(factor * shares, axis=1)).sum(), bounds=(0.1, 30)
    )
    return float(result.x)
