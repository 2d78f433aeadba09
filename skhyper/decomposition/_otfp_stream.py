"""The state of OTFP between blocks: a summary of the accepted pixels and a pool of suspects."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import pairwise, permutations
from typing import Any, NamedTuple

import numpy as np

from skhyper._core import (
    Block,
    Bools,
    Floats,
    Ints,
    Moments,
    Spectra,
    reduce_blocks,
    run_parallel,
    valid_pixels,
)

from ._subspace import OUTLIER_RATIO, Factor, Rule, Subspace, Summary

MIN_COSINE = 0.9
MIN_SUPPORT = 4.2  # just under the eigenvalue of five unit vectors with that cosine to their axis
_MIN_MEDIAN_ROWS = 16
_MAX_LEVERAGE = 0.22  # four equal spikes have a quarter each
_MAX_REVIEWS = 8
_GATHERED_VALUES = 2**22


class Rows(NamedTuple):
    """Spectra, and their positions in the stream."""

    values: Floats
    positions: Ints

    def take(self, index: Bools | Ints | slice) -> "Rows":
        """Return some of the rows."""
        return Rows(self.values[index], self.positions[index])

    def valid(self) -> "Rows":
        """Return a copy without the missing pixels."""
        return self.take(valid_pixels(self.values))


def _join(pieces: Sequence[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*pieces, strict=True)))


def _size(pieces: Sequence[Rows]) -> int:
    return sum(len(piece.values) for piece in pieces)


def share_a_pattern(residuals: Floats) -> Bools:
    """Mark the residuals that lie in directions which about five or more of them have in common."""
    n_rows, n_bands = residuals.shape
    if n_rows < 5:
        return np.zeros(n_rows, bool)
    units = residuals / np.abs(residuals).max(axis=1, keepdims=True)  # or fill values overflow
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    # Unrelated directions reach the Marchenko-Pastur edge by chance.
    least = max(MIN_SUPPORT, (1 + math.sqrt(n_rows / n_bands)) ** 2)
    if n_rows < n_bands:
        support, left = np.linalg.eigh(units @ units.T)
        shares = left**2 * support
    else:
        support, right = np.linalg.eigh(units.T @ units)
        shares = (units @ right) ** 2
    return np.asarray(shares[:, support >= least].sum(axis=1) >= MIN_COSINE**2)


def cross_test(pixels: Floats, rule: Rule) -> tuple[Bools, float]:
    """Mark the pixels that fit a model of the other half, and return the median lack of fit.

    A model of all of them would learn their spikes as components.
    """
    fits, median = np.ones(len(pixels), bool), 0.0
    misfit, levels = np.zeros(len(pixels)), np.zeros(len(pixels))
    for _ in range(_MAX_REVIEWS if len(pixels) >= _MIN_MEDIAN_ROWS else 0):
        for ours, theirs in permutations([slice(0, None, 2), slice(1, None, 2)]):
            train = pixels[theirs][fits[theirs]]
            wide = rule.is_wide or len(train) < pixels.shape[1]
            model = rule.solve(rule.summarize(train, wide=wide))
            residuals = model.residuals(pixels[ours])
            misfit[ours] = np.vecdot(residuals, residuals)
            levels[ours] = model.level
        median = float(np.median(misfit))
        found = fits & (misfit > OUTLIER_RATIO * np.maximum(levels, median))
        fits &= ~found
        # A gross outlier has blinded the model of its half, so the test is run again without it.
        if not (misfit[found] > len(pixels) * levels[found]).any() or fits.mean() <= 0.75:
            break
    return fits, median


@dataclass(frozen=True, eq=False)
class Stream:
    """All that OTFP remembers of the pixels so far. Each method returns a new state.

    Attributes
    ----------
    length : int
        The number of pixels so far, missing ones included.
    summary : Moments or Factor
        Of the accepted pixels.
    model : Subspace
        The model that new pixels are tested against. It lags behind `summary`.
    added_misfit : float
        The lack of fit that has been added since `model` was solved.
    median : float
        The median lack of fit in the last full batch.
    waiting : tuple of Rows
        Valid pixels that are too few yet for a batch.
    pool : tuple of Rows
        Pixels that fit badly. They are outliers unless they turn out to share a pattern.
    n_dropped : int
        The number of outliers that have left the pool to make room.
    """

    rule: Rule
    length: int = 0
    summary: Summary | None = None
    model: Subspace | None = None
    added_misfit: float = 0.0
    median: float = 0.0
    waiting: tuple[Rows, ...] = ()
    pool: tuple[Rows, ...] = ()
    n_dropped: int = 0

    @property
    def batch(self) -> int:
        """How many pixels are tested together."""
        return max(32, 2**20 // len(self.rule.weights)) if self.rule.is_wide else 1024

    @property
    def count(self) -> int:
        """The number of valid pixels, outliers included."""
        accepted = 0 if self.summary is None else int(self.summary.count)
        return accepted + _size(self.waiting) + self.n_outliers

    @property
    def n_outliers(self) -> int:
        """The number of valid pixels that were kept out of `summary`."""
        return _size(self.pool) + self.n_dropped

    @property
    def outliers(self) -> Ints:
        """The positions of the pixels in the pool."""
        return np.sort(np.concatenate([np.empty(0, np.int64), *(x.positions for x in self.pool)]))

    def state(self) -> dict[str, Any]:
        """Return plain data for a fitted attribute; `from_state` makes this stream again."""
        summary, model = self.summary, self.model
        parts = {
            "rule": dict(vars(self.rule)),
            "summary": summary and summary.state(),
            "model": model and {one.name: getattr(model, one.name) for one in fields(model)},
        }
        rows = {name: [tuple(rows) for rows in getattr(self, name)] for name in ("waiting", "pool")}
        return vars(self) | parts | rows

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Stream":
        """Return the stream that gave this `state`."""
        summary, model = state["summary"], state["model"]
        kind: Any = Factor if summary and "rows" in summary else Moments
        parts = {
            "rule": Rule(**state["rule"]),
            "summary": summary and kind.from_state(summary),
            "model": model and Subspace(**model),
        }
        rows = {name: tuple(Rows(*rows) for rows in state[name]) for name in ("waiting", "pool")}
        values: dict[str, Any] = {one.name: state[one.name] for one in fields(cls)} | parts | rows
        return cls(**values)

    def add(self, spectra: Spectra) -> "Stream":
        """Take in the next pixels."""
        if spectra.is_dask:
            held = partial(_hold, self.rule, self.length)
            stream = self.merge(reduce_blocks(spectra, held, Stream.merge))._flushed()
        else:
            stream = self._read(spectra)
        return replace(stream, length=self.length + spectra.n_pixels)

    def _read(self, spectra: Spectra) -> "Stream":
        def read(start: int, stop: int) -> Rows:
            return Rows(spectra.read(start, stop), self.length + np.arange(start, stop))

        n_pixels = spectra.n_pixels
        if n_pixels < self.batch:
            waiting = (_join([*self.waiting, read(0, n_pixels).valid()]),)
            stream = replace(self, waiting=waiting)
            return stream if _size(waiting) < self.batch else stream._flushed()
        if isinstance(spectra.data, np.ndarray) or self.rule.is_wide:
            size = max(self.batch, 2**17 // spectra.n_bands)
            edges = np.linspace(0, n_pixels, max(n_pixels // size, 1) + 1).astype(int)
            ranges = list(pairwise(edges.tolist()))
        else:
            ranges = spectra.ranges(min_pixels=self.batch)
        return self._flushed([partial(read, *span) for span in ranges])

    def _flushed(self, readers: Sequence[Callable[[], Rows]] = ()) -> "Stream":
        """Test the waiting pixels and then those of `readers`, in rounds of growing size."""
        readers = [*(partial(Rows, *piece) for piece in self.waiting), *readers]
        stream, done = replace(self, waiting=()), 0
        if self.model is None:
            first: list[Rows] = []
            while done < len(readers) and _size(first) < self.batch:
                first.append(readers[done]().valid())
                done += 1
            if _size(first) < self.batch:
                return replace(self, waiting=(_join(first),) if first else ())
            stream = stream._started(_join(first), wide=self.rule.is_wide)
        while done < len(readers):
            size = 1 if self.rule.is_wide else min(max(stream.count // self.batch // 2, 4), 64)
            stream = stream._tested(readers[done : done + size])
            done += size
        return stream

    def _started(self, rows: Rows, *, wide: bool) -> "Stream":
        """Make the first model, and pool the pixels that do not fit it."""
        pixels, rule = rows.values, self.rule
        summary = rule.merge(None, rule.summarize(pixels, wide=wide))
        model = rule.solve(summary)
        if (
            model.rank < _MAX_LEVERAGE * len(pixels)
            and model.leverages(pixels).max() < _MAX_LEVERAGE
        ):
            # No component rests on a few pixels, so the model can judge its own.
            misfit = model.rough_lack_of_fit(pixels)
            median = float(np.median(misfit))
            fits = misfit <= max(model.limit, OUTLIER_RATIO * median)
        else:
            fits, median = cross_test(pixels, rule)
        if fits.all():
            return replace(self, summary=summary, model=model, median=median)
        summary = rule.merge(None, rule.summarize(pixels, fits, wide=wide))
        return replace(self, summary=summary, median=median, pool=(rows.take(~fits),))._solved()

    def _tested(self, readers: Sequence[Callable[[], Rows]]) -> "Stream":
        """Test some blocks against the model, side by side, and update it if it has aged."""
        model, rule, stream = self.model, self.rule, self
        assert model is not None

        def test(read: Callable[[], Rows]) -> tuple[Summary, Rows, float, float]:
            rows = read()
            misfit = model.rough_lack_of_fit(rows.values)
            missing = ~np.isfinite(misfit)
            if missing.any():  # or so large that the scores have overflowed
                misfit[missing] = np.where(valid_pixels(rows.values[missing]), np.inf, np.nan)
            known = misfit[~np.isnan(misfit)]
            median = self.median
            if len(known) >= _MIN_MEDIAN_ROWS:
                median = float(np.partition(known, len(known) // 2)[len(known) // 2])
            limit = max(model.limit, OUTLIER_RATIO * median)
            summary = rule.summarize(rows.values, misfit <= limit, wide=rule.is_wide)
            added = float(np.clip(known, 0, limit).sum())
            return summary, rows.take(misfit > limit), added, median

        def collect(result: tuple[Summary, Rows, float, float]) -> None:
            nonlocal stream
            summary, suspects, added, median = result
            stream = replace(
                stream,
                summary=rule.merge(stream.summary, summary),
                pool=(*stream.pool, suspects) if len(suspects.values) else stream.pool,
                added_misfit=stream.added_misfit + added,
                median=median,
            )

        run_parallel(test, readers, collect=collect)
        return stream._kept_up()

    def _kept_up(self) -> "Stream":
        """Solve again once the lack of fit has doubled, and keep the pool small."""
        assert self.model is not None
        if _size(self.pool) <= self.batch:
            aged = self.added_misfit > self.model.level * self.model.count
            return self._reviewed()._solved() if aged else self
        stream = self._up_to_date()
        excess = _size(stream.pool) - self.batch // 2
        if excess <= 0:
            return stream
        pool = _join(stream.pool)
        latest = pool.take(np.argsort(pool.positions)[excess:])
        return replace(stream, pool=(latest,), n_dropped=stream.n_dropped + excess)

    def _solved(self) -> "Stream":
        assert self.summary is not None
        if self.model is not None and self.model.count == self.summary.count:
            return self
        return replace(self, model=self.rule.solve(self.summary), added_misfit=0.0)

    def _reviewed(self) -> "Stream":
        """Accept the suspects that fit the model after all, or that share a new pattern."""
        if not _size(self.pool):
            return self
        assert self.model is not None
        pool = _join(self.pool)
        residuals = self.model.residuals(pool.values)
        accept = np.vecdot(residuals, residuals) <= self.model.limit
        accept[~accept] = share_a_pattern(residuals[~accept])
        if not accept.any():
            return replace(self, pool=(pool,))
        added = self.rule.summarize(pool.values, accept, wide=isinstance(self.summary, Factor))
        summary = self.rule.merge(self.summary, added)
        return replace(self, summary=summary, pool=(pool.take(~accept),))

    def _up_to_date(self) -> "Stream":
        """Alternate between the model and the pool until neither changes the other."""
        stream = self._reviewed()
        for _ in range(_MAX_REVIEWS):
            stream = stream._solved()
            reviewed = stream._reviewed()
            if reviewed.summary is stream.summary:
                return reviewed
            stream = reviewed
        return stream._solved()

    def merge(self, other: "Stream") -> "Stream":
        """Return the state after the pixels of both, which were taken in apart."""
        waiting = self.waiting + other.waiting
        if self.summary is None or other.summary is None:
            stream = replace(other if self.summary is None else self, waiting=waiting)
            # The first model is costly, so short runs of pixels are gathered before it is made.
            if (
                stream.summary is None
                and _size(waiting) * len(self.rule.weights) <= _GATHERED_VALUES
            ):
                return stream
            return stream._flushed()
        assert other.model is not None
        return replace(
            self,
            summary=self.rule.merge(self.summary, other.summary),
            added_misfit=self.added_misfit
            + other.added_misfit
            + other.model.level * other.model.count,
            pool=self.pool + other.pool,
            n_dropped=self.n_dropped + other.n_dropped,
        )._kept_up()

    def settled(self) -> "Stream":
        """Return the state as if the stream ended here, to be read and not continued."""
        if self.model is None:
            rows = _join(self.waiting)
            wide = self.rule.is_wide or len(rows.values) < len(self.rule.weights)
            return replace(self, waiting=())._started(rows, wide=wide)._up_to_date()
        return self._flushed()._up_to_date()


def _hold(rule: Rule, offset: int, block: Block) -> Stream:
    rows = Rows(block.values, offset + np.arange(block.start, block.stop))
    size = Stream(rule).batch if rule.is_wide else len(block.values)
    starts = range(0, len(block.values), size)
    return Stream(rule, waiting=tuple(rows.take(slice(at, at + size)) for at in starts))
