"""Kernel ridge regression of class indicators through landmarks, and its fast prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from skhyper._core import Array, Block, Bools, Floats, Ints, Stage, kernel, lanes

RIDGE = 0.05
MARGIN_ROUNDS = 30

_LANES = lanes.LANE_BYTES // 4
_TILE = 2 * _LANES  # pixels that pass through the kernels together
_ROWS_AT_ONCE = 2048


def cauchy(X: Floats, landmarks: Floats, gamma: float) -> Floats:
    """Return ``1 / (1 + gamma * distance**2)``, plus 1 for the intercept."""
    values = X @ (-2 * gamma * landmarks.T)
    values += gamma * np.einsum("ij,ij->i", X, X)[:, None]
    values += 1 + gamma * np.einsum("ij,ij->i", landmarks, landmarks)
    np.reciprocal(values, out=values)
    values += 1
    return values


def _gram(basis: Floats, rows: Ints) -> Floats:
    total = np.zeros((basis.shape[1],) * 2)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = basis[rows[start : start + _ROWS_AT_ONCE]].astype(np.float64)
        total += part.T @ part
    return total


def _solve(basis: Floats, targets: Floats, trains: Bools, margins: bool) -> tuple[Floats, Floats]:
    """Return the coefficients and the scores of a fit on each column of `trains`.

    This is ridge regression. With `margins`, further rounds let scores beyond 0 and 1 stand, which
    descends, with Nesterov's momentum, on the squared hinge loss of a support vector machine.
    """
    # The hinge rests on the pixels nearest to a boundary, so few labels need a wider margin.
    ridge = RIDGE * np.clip(100 * targets.shape[1] / len(targets), 1, 10) if margins else RIDGE
    total = _gram(basis, np.arange(len(basis))) + ridge * np.eye(basis.shape[1])
    factors = [
        linalg.cho_factor(total - _gram(basis, np.flatnonzero(~train)), check_finite=False)
        for train in trains.T
    ]
    targets = targets[:, None]
    signs = 2 * targets - 1
    trained_signs = signs * trains[..., None]
    scores: Floats = np.zeros(trained_signs.shape, np.float32)
    before = scores
    for step in range(MARGIN_ROUNDS if margins else 1):
        ahead = scores + step / (step + 3) * (scores - before)
        sums = np.tensordot(basis, trained_signs * np.maximum(signs * ahead, targets), (0, 0))
        solved = [
            linalg.cho_solve(factor, sums[:, fold], check_finite=False)
            for fold, factor in enumerate(factors)
        ]
        coefs = np.stack(solved, axis=1, dtype=np.float32)
        before, scores = scores, np.tensordot(basis, coefs, 1)
    return coefs, scores


def fit_expert(
    X: Floats, targets: Floats, landmarks: Ints, trains: Bools, gamma: float, margins: bool
) -> tuple[dict[str, Any], Floats]:
    """Fit on all rows of standardized float32 features, and on each column of `trains`.

    Return the first fit, and the scores ``(rows, folds, classes)`` of the others. With `margins`
    the features are linear terms too, and the loss is the squared hinge.
    """
    points = X[landmarks].astype(np.float64)
    inner = cauchy(points, points, gamma) + 1e-4 * np.eye(len(points))
    whitener = linalg.lapack.dtrtri(linalg.cholesky(inner))[0].astype(np.float32)
    basis = np.hstack([cauchy(X, X[landmarks], gamma) @ whitener, *[X] * margins])
    rotation = None
    if len(basis) < basis.shape[1]:  # the solution lies in the span of the rows
        rotation, triangle = np.linalg.qr(basis.T)
        basis = np.ascontiguousarray(triangle.T)
    trains = np.column_stack([trains, np.ones(len(X), bool)])
    coefs, scores = _solve(basis, targets, trains, margins)
    coefs = coefs[:, -1] if rotation is None else rotation @ coefs[:, -1]
    expert = {"gamma": gamma, "landmarks": X[landmarks], "dual": whitener @ coefs[: len(points)]}
    expert["linear"] = coefs[len(points) :].copy() if margins else None
    return expert, scores[:, :-1]


@kernel
def _onto_simplex(scores: Floats, work: Floats) -> None:
    """Move each column to the nearest one that is non-negative and sums to 1, after Michelot."""
    n_classes, n = scores.shape
    one = np.float32(1)
    for p in range(n):
        work[0, p] = scores[0, p] - one
    for k in range(1, n_classes):
        for p in range(n):
            work[0, p] = max(work[0, p], scores[k, p] - one)
    for _ in range(n_classes):
        for p in range(n):
            work[1, p], work[2, p] = -one, 0
        for k in range(n_classes):
            for p in range(n):
                counts = np.float32(scores[k, p] >= work[0, p])
                work[1, p] += counts * scores[k, p]
                work[2, p] += counts
        rises = False
        for p in range(n):
            cut = work[1, p] / work[2, p]
            rises |= cut > work[0, p]
            work[0, p] = max(work[0, p], cut)
        if not rises:
            break
    for k in range(n_classes):
        for p in range(n):
            scores[k, p] = max(scores[k, p] - work[0, p], np.float32(0))


def to_shares(scores: Floats) -> Floats:
    """Return the nearest rows that are non-negative and sum to 1."""
    columns = np.array(scores.T, np.float32, order="C")
    _onto_simplex(columns, np.empty((3, len(scores)), np.float32))
    return columns.T


@kernel
def _multiply(weights: Floats, terms: Floats, out: Floats, first: int) -> None:
    """Combine the first rows of a tile into four rows of `out` for each matrix of `weights`."""
    n_terms, zero = weights.shape[1], lanes.load(np.zeros(_LANES, np.float32), 0)
    for group in range(len(weights)):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = zero
        for term in range(n_terms):
            left, right = lanes.load(terms, term * _TILE), lanes.load(terms, term * _TILE + _LANES)
            at = 4 * (group * n_terms + term)
            a0 = lanes.add_scaled(a0, left, weights, at)
            a1 = lanes.add_scaled(a1, right, weights, at)
            b0 = lanes.add_scaled(b0, left, weights, at + 1)
            b1 = lanes.add_scaled(b1, right, weights, at + 1)
            c0 = lanes.add_scaled(c0, left, weights, at + 2)
            c1 = lanes.add_scaled(c1, right, weights, at + 2)
            d0 = lanes.add_scaled(d0, left, weights, at + 3)
            d1 = lanes.add_scaled(d1, right, weights, at + 3)
        for k, total in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
            lanes.store(out, (first + 4 * group) * _TILE + k * _LANES, total)


@kernel
def _add_shares(
    pixels: Floats,
    columns: Ints,
    mean: Floats,
    factors: Floats,
    distances: Floats,
    coefs: Floats,
    weight: float,
    terms: Floats,
    out: Floats,
) -> None:
    """Add an expert's weighted class shares to `out`.

    Each column of `terms` is a pixel: its features, 1, their squared length, and its kernel values.
    Vectors thus run along the pixels, and are full however few the bands and classes are.
    """
    n_features, n_classes = len(columns), out.shape[1]
    scores, work = np.empty((4 * len(coefs), _TILE), np.float32), np.empty((3, _TILE), np.float32)
    squares, values = terms[n_features + 1], terms[n_features + 2 :].reshape(-1)
    terms[n_features] = 1
    for first in range(0, len(pixels), _TILE):
        n = min(_TILE, len(pixels) - first)
        tile, results = pixels[first:], out[first:]
        squares[:] = 0
        for k in range(n_features):
            column, center, factor = np.uintp(columns[k]), mean[k], factors[k]
            for p in range(n):
                terms[k, p] = (tile[p, column] - center) * factor
            for p in range(n):
                squares[p] += terms[k, p] * terms[k, p]
        _multiply(distances, terms, terms, n_features + 2)
        for k in range(len(values)):
            values[k] = np.float32(1) / values[k]
        _multiply(coefs, terms, scores, 0)
        _onto_simplex(scores[:n_classes], work)
        for p in range(n):
            factor = weight + (squares[p] - squares[p])  # NaN for a missing pixel
            for k in range(n_classes):
                results[p, k] += factor * scores[k, p]


def _in_fours(rows: Floats) -> Floats:
    """Lay out the rows of a matrix for `_multiply`; the last one is repeated to fill a group."""
    rows = np.pad(rows, ((0, -len(rows) % 4), (0, 0)), "edge")
    return np.ascontiguousarray(rows.reshape(-1, 4, rows.shape[1]).swapaxes(1, 2), np.float32)


class Expert:
    """A fitted expert, which reads some columns of a table and counts with a weight."""

    def __init__(self, state: dict[str, Any], columns: Ints, weight: float) -> None:
        self.columns, self.weight = columns, weight
        self.mean, self.factors = state["mean"], state["factors"]
        points, gamma, dual = state["landmarks"].astype(np.float64), state["gamma"], state["dual"]
        constant = 1 + gamma * np.einsum("ij,ij->i", points, points)
        self.distances = _in_fours(np.c_[-2 * gamma * points, constant, np.full(len(dual), gamma)])
        coefs = np.zeros((len(columns) + 2 + 4 * len(self.distances), dual.shape[1]))
        coefs[: len(columns)] = 0 if state["linear"] is None else state["linear"]
        coefs[len(columns)] = dual.sum(axis=0, dtype=np.float64)
        coefs[len(columns) + 2 :][: len(dual)] = dual
        self.coefs = _in_fours(coefs.T)

    def add(self, pixels: Floats, out: Floats) -> None:
        """Add the weighted class shares of a read-only table to `out`."""
        terms = lanes.aligned_zeros((self.coefs.shape[1], _TILE), np.float32)
        mean, factors = self.mean.astype(pixels.dtype), self.factors.astype(pixels.dtype)
        _add_shares(
            pixels, self.columns, mean, factors, self.distances, self.coefs, self.weight, terms, out
        )


class Shares(Stage):
    """The weighted sum of the class shares of some experts, each after a stage or None."""

    n_outputs: int

    def __init__(self, experts: Sequence[tuple[Stage | None, Expert]], n_classes: int) -> None:
        self.experts, self.n_outputs = experts, n_classes

    @property
    def width(self) -> int:
        return 256  # each pixel is much work, so small blocks share it best

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = 0
        for before, expert in self.experts:
            given = block if before is None else block.holding(before.output(block))
            expert.add(given.values, out)
