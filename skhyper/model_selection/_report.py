"""What `evaluate` found, as numbers, text, a table in a notebook and a plot."""

import html
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skhyper._core import Array, Bools, Floats, Ints, Labels, Legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NUMBERED = 20  # classes, for which the cells of the plot show their numbers
_MOST_POINTS = 5000


def _on_rows(tested: Ints, values: Array, known: Bools, fill: Any) -> Array:
    """Return a value for each row of X; `tested` counts among the rows whose label is `known`."""
    out = np.full((len(known), *values.shape[1:]), fill, values.dtype)
    out[np.flatnonzero(known)[tested]] = values
    return out


def _axes(ax: "Axes | None", size: float) -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(size * 1.15, size), layout="constrained")[1] if ax is None else ax


class _Report:
    """Prints a few lines and a table, as text or as HTML."""

    def _parts(self) -> tuple[list[str], pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        lines, table = self._parts()
        return "\n".join([*lines, "", table.to_string(float_format=self._number, na_rep="-")])

    def _repr_html_(self) -> str:
        lines, table = self._parts()
        text = "<br>".join(map(html.escape, lines))
        return f"<p>{text}</p>{table.to_html(float_format=self._number, na_rep='-')}"

    @staticmethod
    def _number(value: float) -> str:
        return f"{value:.3f}"


class ClassificationReport(_Report):
    """The held-out results of a classifier, from `evaluate`.

    Attributes
    ----------
    accuracy, balanced_accuracy, kappa : float
        Over all tested pixels. One that is rejected or missing counts as wrong.
    per_class : DataFrame
        The ``recall``, ``precision``, ``f1`` and ``support`` (pixels) of each class.
    confusion : DataFrame
        Pixels by their true class (rows) and their prediction (columns).
    predictions : ndarray of shape (n_pixels,)
        For each row of X, by a model that did not see it; `to_map` draws them.
    position_only : float or None
        The accuracy of the nearest training pixel's label, with no spectrum. Near the model's own,
        it shows that the folds leak.
    largest_class : float
        The accuracy of always answering the commonest class.
    unknown : float
        The share of the pixels that the model rejected.
    held_out : str
        What the folds hold out.
    """

    def __init__(
        self,
        y: Array,
        known: Bools,
        tested: Ints,
        folds: list[tuple[Array, Any]],
        by_position: Array | None,
        held_out: str,
        legend: Legend,
        cut: list[Any],
    ) -> None:
        truth = Labels.of(y, background=None)
        classes, n_classes, true = truth.classes, len(truth.classes), truth.codes[tested]
        # After the classes come rejected pixels, and at -1 missing ones. A fold that lacks the last
        # class has that class's number for its unknown.
        found = np.concatenate(
            [
                np.where(one == unknown, n_classes, pd.Index(classes).get_indexer(one))
                for one, unknown in folds
            ]
        )
        counts = np.zeros((n_classes, n_classes + 2), np.int64)
        np.add.at(counts, (true, found), 1)
        names = [self._name(label, legend) for label in classes.tolist()]
        confusion = pd.DataFrame(
            counts, pd.Index(names, name="true"), [*names, "Unknown", "Missing"]
        )
        shown = np.r_[np.ones(n_classes, bool), counts[:, n_classes:].any(axis=0)]
        self.confusion = confusion.loc[:, shown].rename_axis(columns="predicted")
        right, support, answers = np.diagonal(counts), counts.sum(axis=1), counts.sum(axis=0)
        self.unknown, answers = float(answers[n_classes] / len(true)), answers[:n_classes]
        with np.errstate(invalid="ignore"):
            scores = {"recall": right / support, "precision": right / answers}
            scores |= {"f1": 2 * right / (support + answers), "support": support}
        self.per_class = pd.DataFrame(scores, pd.Index(names, name="class"))
        self.accuracy = float(right.sum() / len(true))
        self.balanced_accuracy = float(np.nanmean(scores["recall"]))
        chance = float((support / len(true)) @ (answers / len(true)))
        self.kappa = (self.accuracy - chance) / (1 - chance) if chance < 1 else float("nan")
        self.largest_class = float(support.max() / len(true))
        self.position_only = (
            None if by_position is None else float(np.mean(by_position == y[tested]))
        )
        codes = _on_rows(tested, found, known, -1)
        labels = np.append(classes, Legend.unknown_beside(classes)) if self.unknown else classes
        labels = Legend.table(labels, smallest=False) if codes.min() < 0 else labels
        self.predictions = labels[codes]
        self.held_out, self._cut = held_out, [self._name(label, legend) for label in cut]

    @staticmethod
    def _name(label: Any, legend: Legend) -> Any:
        whole = isinstance(label, float) and label.is_integer()
        return legend.names.get(label, int(label) if whole else label)

    def _parts(self) -> tuple[list[str], pd.DataFrame]:
        baselines = [f"the largest class {self.largest_class:.3f}"]
        baselines += (
            [] if self.position_only is None else [f"position alone {self.position_only:.3f}"]
        )
        lines = [
            f"{self.per_class['support'].sum():,} pixels, held out in {self.held_out}",
            f"Accuracy {self.accuracy:.3f} ({', '.join(baselines)})",
            f"Mean over classes {self.balanced_accuracy:.3f}, kappa {self.kappa:.3f}",
        ]
        lines += [f"Rejected as unknown {self.unknown:.3f}"] * bool(self.unknown)
        table = self.per_class.rename_axis(None)
        if self._cut:
            lines.append(
                "* mostly one region, cut into blocks: the score holds for that region alone"
            )
            table = table.rename(index={name: f"{name} *" for name in self._cut})
        return lines, table

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the confusion matrix, each row in percent of its class.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure's.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        counts = self.confusion.to_numpy()
        shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        ax = _axes(ax, min(3.5 + 0.25 * len(counts), 14))
        ax.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        columns, rows = (list(map(str, names)) for names in self.confusion.axes[::-1])
        ax.set_xticks(
            range(len(columns)),
            columns,
            rotation=45,
            ha="right",
            parse_math=False,
            rotation_mode="anchor",
        )
        ax.set_yticks(range(len(rows)), rows, parse_math=False)
        for row, col in np.argwhere(shares >= 0.5) if len(rows) <= _MOST_NUMBERED else ():
            color = "white" if shares[row, col] > 55 else "black"
            ax.text(
                col, row, f"{shares[row, col]:.0f}", ha="center", va="center", color=color, size=8
            )
        title = f"Accuracy {self.accuracy:.3f}; rows in percent"
        ax.set(xlabel="Predicted", ylabel="True", title=title)
        return ax


def _errors(measured: Floats, predicted: Floats) -> dict[str, Any]:
    """Return the scores over the rows that have a prediction, for each target."""
    errors = np.ma.masked_invalid(predicted - measured)
    values = np.ma.array(measured, mask=errors.mask)
    rmse = np.ma.sqrt((errors**2).mean(axis=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        rmse, bias, variance, spread = (
            np.ma.filled(one, np.nan)
            for one in (rmse, errors.mean(axis=0), values.var(axis=0), values.std(axis=0, ddof=1))
        )
        return {"rmse": rmse, "bias": bias, "r2": 1 - rmse**2 / variance, "rpd": spread / rmse}


class RegressionReport(_Report):
    """The held-out results of a regressor, from `evaluate`.

    Attributes
    ----------
    rmse, bias, r2, rpd : float, or ndarray for several targets
        The bias is predicted less measured, and the RPD the standard deviation of the measured
        values over the RMSE. Rows that the model rejects are left out.
    predictions : ndarray of the shape of y
        For each row of X, by a model that did not see it; `to_map` draws them.
    position_only : float, ndarray or None
        The R² of the nearest training pixel's value, with no spectrum.
    unknown : float
        The share of the rows that got no prediction.
    held_out : str
        What the folds hold out.
    """

    def __init__(
        self,
        y: Array,
        known: Bools,
        tested: Ints,
        predicted: Array,
        by_position: Array | None,
        held_out: str,
        targets: list[Any],
    ) -> None:
        self._measured, self._predicted = (
            one.astype(np.float64).reshape(len(tested), -1) for one in (y[tested], predicted)
        )
        self._scores = _errors(self._measured, self._predicted)
        if by_position is not None:
            nearest = by_position.reshape(self._measured.shape)
            self._scores["r2 of position alone"] = _errors(self._measured, nearest)["r2"]
        scores = {name: one if y.ndim > 1 else float(one[0]) for name, one in self._scores.items()}
        self.rmse, self.bias, self.r2, self.rpd = (scores[k] for k in ("rmse", "bias", "r2", "rpd"))
        self.position_only = scores.get("r2 of position alone")
        self.predictions = _on_rows(tested, predicted.astype(np.float64), known, np.nan)
        self.unknown = float(np.isnan(self._predicted).any(axis=1).mean())
        self.held_out = held_out
        n_targets = self._measured.shape[1]
        self._targets = targets or [f"target {k}" * (n_targets > 1) for k in range(n_targets)]

    @staticmethod
    def _number(value: float) -> str:
        return f"{value:.4g}"

    def _parts(self) -> tuple[list[str], pd.DataFrame]:
        lines = [f"{len(self._measured):,} spectra, held out in {self.held_out}"]
        lines += [f"Rejected as unknown {self.unknown:.3f}"] * bool(self.unknown)
        return lines, pd.DataFrame(self._scores, index=self._targets)

    def plot(self, ax: "Axes | None" = None, *, target: int = 0) -> "Axes":
        """Draw the predicted values against the measured ones.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure's.
        target : int, default=0
            Which of several targets.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        ax, step = _axes(ax, 4.2), len(self._measured) // _MOST_POINTS + 1
        measured, predicted = self._measured[::step, target], self._predicted[::step, target]
        many = len(measured) > 500
        ax.scatter(measured, predicted, s=6 if many else 18, alpha=0.3 if many else 0.8, lw=0)
        limits = np.ravel([ax.get_xlim(), ax.get_ylim()])
        span = limits.min(), limits.max()
        ax.plot(span, span, color="0.5", lw=1, zorder=0)
        rmse, bias, r2 = (self._scores[name][target] for name in ("rmse", "bias", "r2"))
        title = f"RMSE {rmse:.3g}, bias {bias:.2g}, R² {r2:.3f}"
        ax.set(xlabel="Measured", ylabel="Predicted", xlim=span, ylim=span, aspect=1, title=title)
        return ax
