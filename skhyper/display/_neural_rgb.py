"""Class colors learned by a small neural network."""

import warnings
from typing import Any, Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils import Tags

from skhyper._core import (
    Affine,
    Array,
    Block,
    Chain,
    Covariance,
    Floats,
    Labels,
    Legend,
    Moments,
    Spectra,
    Stage,
    check_choice,
    check_number,
)

from ._classes import PerClass, colors_of, given_legend, sample_classes
from ._color import Encode
from ._mapping import RGBMapping

_MAX_INPUTS = 32


def decorrelation(pixels: Floats) -> Affine:
    """Return the map from the bands to the leading whitened components of their correlation."""
    mean, deviations = pixels.mean(axis=0, dtype=np.float64), pixels.std(axis=0, dtype=np.float64)
    gains = np.divide(1, deviations, out=np.zeros(len(mean)), where=np.ptp(pixels, axis=0) > 0)
    moments = Moments.of_table((pixels - mean) * gains, eps=float(np.finfo(pixels.dtype).eps))
    axes = Covariance.fix_signs(moments.total().whitener().T[:_MAX_INPUTS]).T
    return Affine.centered(mean, gains[:, None] * (axes if axes.size else 0))


class Tanh(Stage):
    """The activation of the hidden layer."""

    def __init__(self, n_units: int) -> None:
        self.n_outputs = n_units

    def __call__(self, block: Block, out: Array) -> None:
        np.tanh(block.values, out=out)


class NeuralRGB(RGBMapping):
    """Show each pixel in the colors of the classes that it resembles, by a small neural network.

    Parameters
    ----------
    mode : {"direct", "probabilistic"}, default="direct"
        ``"direct"`` regresses on the class colors, which keeps texture. ``"probabilistic"`` mixes
        them by class probability, which is closer to a class map.
    class_colors : list, dict or DataArray, optional
        As in `plot_map`, and by default the same colors as there.
    n_hidden : int, default=10
        Units in the one hidden layer.
    max_iter : int, default=100
        The most L-BFGS iterations. A picture needs no converged network, so reaching this gives no
        warning.
    random_state : int, RandomState or None, default=None
        Seeds the first weights.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    colors_ : ndarray of shape (n_classes, 3)
        The color of each class, in [0, 1].
    network_ : MLPRegressor or MLPClassifier
        The network, whose inputs are 32 whitened components, on which training is faster.
    hidden_weights_, hidden_bias_ : ndarray of shape (n_bands, n_hidden) and (n_hidden,)
        Its first layer, for the bands themselves.
    n_iter_ : int
        The iterations that it took.

    Notes
    -----
    `fit` needs `y`. Large classes are thinned, to 65536 pixels in all.

    Examples
    --------
    >>> from skhyper.display import NeuralRGB
    >>> X, y = [[0.1, 0.6], [0.1, 0.5], [0.4, 0.4], [0.5, 0.4]], ["leaf", "leaf", "soil", "soil"]
    >>> colors = {"leaf": "lime", "soil": "red"}
    >>> mapping = NeuralRGB("probabilistic", class_colors=colors, random_state=0).fit(X, y)
    >>> mapping.transform([[0.1, 0.55]]).round().tolist()
    [[0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        mode: Literal["direct", "probabilistic"] = "direct",
        *,
        class_colors: PerClass = None,
        n_hidden: int = 10,
        max_iter: int = 100,
        random_state: Any = None,
    ) -> None:
        self.mode = mode
        self.class_colors = class_colors
        self.n_hidden = n_hidden
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_params(self) -> None:
        check_choice("mode", self.mode, ("direct", "probabilistic"))
        check_number("n_hidden", self.n_hidden, 1, integer=True)
        check_number("max_iter", self.max_iter, 1, integer=True)

    def learn(self, spectra: Spectra, y: Any) -> None:
        pixels, codes, self.classes_ = sample_classes(spectra, Labels.for_fit(y, spectra, self))
        if len(self.classes_) < 2:
            raise ValueError("y has only 1 class among the valid pixels; NeuralRGB needs two.")
        given = given_legend(None, self.class_colors)
        self.colors_ = colors_of(self.classes_, Legend.of(self.legend_), given)
        inputs = decorrelation(pixels)
        direct = self.mode == "direct"
        self.network_ = (MLPRegressor if direct else MLPClassifier)(
            hidden_layer_sizes=(self.n_hidden,),
            activation="tanh",
            solver="lbfgs",
            alpha=0.1,
            max_iter=self.max_iter,
            random_state=self.random_state,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.network_.fit(
                inputs.apply(pixels.astype(np.float64)), self.colors_[codes] if direct else codes
            )
        self.n_iter_ = self.network_.n_iter_
        self.hidden_weights_ = inputs.matrix @ self.network_.coefs_[0]
        self.hidden_bias_ = inputs.offset @ self.network_.coefs_[0] + self.network_.intercepts_[0]

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        hidden = [Affine(self.hidden_weights_, self.hidden_bias_), Tanh(len(self.hidden_bias_))]
        weights, bias = self.network_.coefs_[1], self.network_.intercepts_[1]
        if isinstance(self.network_, MLPRegressor):
            return Chain([*hidden, Affine(weights, bias), Encode()])
        if len(self.classes_) == 2:  # scikit-learn then has one logistic output
            weights, bias = weights * [0, 1], bias * [0, 1]
        return Chain([*hidden, Affine(weights, bias).softmax(), Affine(self.colors_), Encode()])
