"""The smallest simplex that holds noisy mixtures, for materials that fill no pixel alone."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

from skhyper._core import Floats

_MOST_PIXELS = 4096
_WELL_INSIDE = 5.0  # standard deviations of the noise, beyond which a face has no effect
_BLURS = (1e-3, 0.1)  # less noise is too sharp to optimize, and under more no face shows


def shares_in(points: Floats, corners: Floats) -> Floats:
    """Return the coordinates of points in a simplex, which sum to 1 and may be negative."""
    others = (points - corners[0]) @ np.linalg.pinv(corners[1:] - corners[0])
    return np.column_stack([1 - others.sum(axis=1), others])


def _likeliest(shares: Floats, blur: Floats) -> Floats:
    """Return the matrix that turns `shares` into those of the most likely simplex.

    Even mixtures plus noise have about the density ``prod(Phi(share / blur)) / volume``.
    """
    k = shares.shape[1]

    def matrix(free: Floats) -> Floats:
        change = free.reshape(k, k)
        return np.asarray(np.eye(k) + change - change.mean(axis=1, keepdims=True))

    def loss(free: Floats) -> tuple[float, Floats]:
        mapping = matrix(free)
        inside = shares @ mapping / blur
        near, slopes = inside < _WELL_INSIDE, np.zeros(inside.shape)
        logs = log_ndtr(inside[near])
        slopes[near] = np.exp(-(inside[near] ** 2) / 2 - logs) / np.sqrt(2 * np.pi)
        gradient = -np.linalg.pinv(mapping).T - shares.T @ slopes / blur / len(shares)
        value = -np.linalg.slogdet(mapping)[1] - logs.sum() / len(shares)
        return value, np.ravel(gradient - gradient.mean(axis=1, keepdims=True))

    return matrix(minimize(loss, np.zeros(k * k), jac=True, method="L-BFGS-B").x)


def enclosing_corners(points: Floats, corners: list[int], noise: float) -> Floats:
    """Return the points at `corners`, those that are not pure moved out to hold the others."""
    found = points[corners]
    shares, inverse = shares_in(points, found), np.linalg.pinv(found[1:] - found[0])
    blur = np.linalg.norm(np.column_stack([inverse.sum(axis=1), inverse]), axis=0)
    blur = np.maximum(noise * blur, _BLURS[0])
    shares = shares[:: -(-len(shares) // _MOST_PIXELS)]
    if blur.max() > _BLURS[1] or np.mean(shares < -_WELL_INSIDE * blur) < 1e-3:
        return found
    mapping = _likeliest(shares, blur)
    # A face that is crowded with pixels is placed up to four deviations too far out.
    impure = 1 - np.diagonal(mapping) > 4 * (blur.sum() - blur)
    return np.where(impure[:, None], np.linalg.pinv(mapping) @ found, found)
