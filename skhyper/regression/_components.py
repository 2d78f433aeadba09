"""PLS components and their held-out errors, from moments alone.

The moments here have one class, and hold the targets as further bands after the spectrum's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skhyper._core import Covariance, Floats, Moments, kernel

_LEAST_VARIANCE = 1e-14  # as a share of the total; below it lies the rounding of a scatter matrix
_MEAN_ROUNDING = 1e-13  # of a sum over one block


@kernel
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for k in range(len(one)):
        total += one[k] * other[k]
    return total


@kernel
def _add(total: Floats, factor: float, vector: Floats) -> None:
    for k in range(len(total)):
        total[k] += factor * vector[k]


@kernel
def _times(matrix: Floats, rows: Floats, signs: Floats, vector: Floats, out: Floats) -> None:
    """Multiply `vector`, padded with zeros, by ``matrix + rows.T @ diag(signs) @ rows``."""
    for k in range(len(out)):
        out[k] = _dot(vector, matrix[k]) if len(matrix) else 0.0
    for k in range(len(rows)):
        _add(out, signs[k] * _dot(vector, rows[k]), rows[k])


@kernel
def _strongest(cross: Floats, out: Floats) -> None:
    """Write the leading right singular vector of `cross`, at any length."""
    mix = np.ones(1) if len(cross) == 1 else np.linalg.eigh(cross @ cross.T)[1][:, -1].copy()
    out[:] = 0.0
    for target in range(len(cross)):
        _add(out, mix[target], cross[target])


@kernel
def _extract(
    matrix: Floats,
    rows: Floats,
    signs: Floats,
    cross: Floats,
    floor: float,
    weights: Floats,
    rotations: Floats,
    loadings: Floats,
    squares: Floats,
) -> int:
    """Fill in components by the second algorithm of Dayal and MacGregor; return their number.

    `cross` is Y'X and is used up. A direction whose scatter is at most `floor` ends the search.
    """
    n_bands = weights.shape[1]
    for k in range(len(weights)):
        weight, rotation, loading = weights[k], rotations[k], loadings[k]
        _strongest(cross, weight)
        for j in range(k):  # rounding would otherwise bring the earlier directions back
            _add(weight, -_dot(weight, weights[j]), weights[j])
        length = np.sqrt(_dot(weight, weight))
        if length == 0:
            return k
        for band in range(n_bands):
            weight[band] = rotation[band] = weight[band] / length
        for j in range(k):
            _add(rotation, -_dot(rotation, loadings[j]), rotations[j])
        _times(matrix, rows, signs, rotation, loading)
        squares[k] = _dot(rotation, loading)
        if squares[k] <= floor * _dot(rotation, rotation):
            return k
        for target in range(len(cross)):
            loading[n_bands + target] = _dot(rotation, cross[target])
        for band in range(len(loading)):
            loading[band] /= squares[k]
        for target in range(len(cross)):
            _add(cross[target], -squares[k] * loading[n_bands + target], loading)
            for j in range(k + 1):
                _add(cross[target], -_dot(cross[target], weights[j]), weights[j])
    return len(weights)


@dataclass(frozen=True)
class Components:
    """A PLS model, with one row for each component. Its first k rows are the model of k."""

    mean: Floats  # of the bands and then the targets
    weights: Floats
    rotations: Floats  # the scores are ``(x - mean) @ rotations.T``
    x_loadings: Floats
    y_loadings: Floats
    squares: Floats  # the sum of squares of each score


def scatter_of(moments: Moments) -> Covariance:
    """Return the scatter, which the moments of PLS always have."""
    assert moments.scatter is not None
    return moments.scatter


def rounding_floor(total: Moments, n_targets: int) -> float:
    """Return the scatter that rounding alone can give the spectra along one direction."""
    spread, mean = scatter_of(total).diagonal[:-n_targets].sum(), total.mean[:-n_targets]
    size = total.count * (mean @ mean) + spread
    return float(max(_LEAST_VARIANCE * spread, max(4 * total.eps, _MEAN_ROUNDING) ** 2 * size))


def components(
    total: Moments, n_targets: int, most: int, floor: float, without: Sequence[Moments] = ()
) -> Components:
    """Return up to `most` components of the pixels of `total`, `without` some sets of them."""
    width, center = total.means.shape[1], total.mean
    n_bands, count = width - n_targets, total.count - sum(part.count for part in without)
    shift = -sum((part.count * (part.mean - center) for part in without), np.zeros(width)) / count
    matrix: Floats
    added: Floats
    if all(scatter_of(part).factored for part in (total, *without)):
        matrix, added = np.empty((0, width)), scatter_of(total).array
    else:
        matrix, added = scatter_of(total).matrix, np.empty((0, width))
    removed = [np.sqrt(count) * shift]
    for part in without:
        removed.append(np.sqrt(part.count) * (part.mean - center))
        if scatter_of(part).factored:
            removed.append(scatter_of(part).array)
        else:
            matrix = matrix - scatter_of(part).array
    rows = np.vstack([added, *removed])
    signs = np.where(np.arange(len(rows)) < len(added), 1.0, -1.0)
    cross = (rows[:, n_bands:].T * signs) @ rows[:, :n_bands]
    if len(matrix):
        cross += matrix[n_bands:, :n_bands]

    most = min(most, n_bands, total.n_pixels - sum(part.n_pixels for part in without) - 1)
    weights, rotations = np.empty((2, most, n_bands))
    loadings, squares = np.empty((most, width)), np.empty(most)
    matrix = np.ascontiguousarray(matrix)
    found = _extract(matrix, rows, signs, cross, floor, weights, rotations, loadings, squares)
    x_loadings, y_loadings = loadings[:found, :n_bands], loadings[:found, n_bands:]
    return Components(
        center + shift, weights[:found], rotations[:found], x_loadings, y_loadings, squares[:found]
    )


def squared_errors(model: Components, test: Moments, most: int) -> Floats:
    """Return the sum of squared errors on `test` as ``(most, n_targets)``, from one component on.

    Past the model's last component the errors stay as they are.
    """
    (found, n_bands), n_targets = model.rotations.shape, model.y_loadings.shape[1]
    axes = np.zeros((n_bands + n_targets, found + n_targets))  # to the scores and the targets
    axes[:n_bands, :found], axes[n_bands:, found:] = model.rotations.T, np.eye(n_targets)
    offset = (test.mean - model.mean) @ axes
    products = axes.T @ scatter_of(test).times(axes) + test.count * np.outer(offset, offset)
    scores, slopes = products[:found, :found], model.y_loadings
    with_earlier = np.tril(scores, -1) @ slopes
    steps = np.zeros((most, n_targets))
    steps[:found] = slopes * (
        np.diagonal(scores)[:, None] * slopes + 2 * (with_earlier - products[:found, found:])
    )
    return np.asarray(np.maximum(np.diagonal(products)[found:] + steps.cumsum(axis=0), 0))


def in_own_span(parts: list[Moments], n_targets: int, center: Floats) -> list[Moments]:
    """Return the moments of few spectra of many bands on as few axes as they span.

    The axes are orthonormal, so PLS makes the same errors on them.
    """
    blocks = [np.vstack([part.mean - center, scatter_of(part).array]) for part in parts]
    rows = np.vstack(blocks)
    values, vectors = np.linalg.eigh(rows[:, :-n_targets] @ rows[:, :-n_targets].T)
    rows = np.hstack([vectors * np.sqrt(np.maximum(values, 0)), rows[:, -n_targets:]])
    blocks = np.split(rows, np.cumsum([len(block) for block in blocks])[:-1])
    return [
        replace(part, means=block[:1], scatter=Covariance(block[1:], True))
        for part, block in zip(parts, blocks, strict=True)
    ]


def with_indicators(by_class: Moments) -> Moments:
    """Return moments by class as those of one class, with a target of 0 or 1 for each class."""
    within, n_classes = scatter_of(by_class), len(by_class.counts)
    padding = ((0, 0 if within.factored else n_classes), (0, n_classes))
    means = np.hstack([by_class.means, np.eye(n_classes)])
    mean = by_class.counts / (by_class.count or 1) @ means
    between = ((means - mean) * np.sqrt(by_class.counts)[:, None])[by_class.counts > 0]
    padded = replace(within, array=np.pad(within.array, padding))
    return replace(
        by_class, counts=np.array([by_class.count]), means=mean[None], scatter=padded.plus(between)
    )
