"""What a fitted video model tells: maps, trends, rebuilt frames and the path of the process."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from skhyper._core import (
    Array,
    Bands,
    Floats,
    Spectra,
    SpectralEstimator,
    check_number,
    containers,
    map_pixels,
    valid_pixels,
)
from skhyper.decomposition import OTFPTransformer
from skhyper.preprocessing import EMSC

from . import _trends
from ._known import KnownVariation, Rebuild
from ._labeled import Coords, bilinear, labeled, model_dataset, of_frames, placed

if TYPE_CHECKING:
    import xarray as xr


def residual_model(unknown: OTFPTransformer) -> tuple[Floats, Floats]:
    """Return basis and axes: ``e = [1, t] @ basis`` and ``t = (e - basis[0]) @ axes``."""
    weights = 1.0 if unknown.weights is None else np.ravel(unknown.weights)
    patterns, axes = unknown.components_ / weights, (unknown.components_ * weights).T
    return np.vstack([unknown.mean_, patterns]), axes


class VideoResults(SpectralEstimator):
    """The part of `VideoModel` that reads the fitted state and never changes it."""

    known_: EMSC
    unknown_: OTFPTransformer
    n_frames_seen_: int
    maps_: Floats
    bases_: Floats
    sums_: _trends.Sums
    coords_: Coords

    @property
    def _known(self) -> KnownVariation:
        self._check_fitted()
        return KnownVariation(self.known_, self.known_.terms_, self.known_.projection_)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the coefficients and the scores; `input_features` is ignored."""
        return np.concatenate([self._known.names, self.unknown_.get_feature_names_out()])

    def _maps(self, values: Floats, names: Sequence[str] | Array) -> "xr.DataArray":
        bands = Bands.named(names).coords
        return placed(
            labeled(values, containers.DIMS[4], frame=self.coords_["frames"], band=bands),
            self.coords_,
        )

    def _current_scores(self, scores: Floats) -> Floats:
        """Turn scores (frames, pixels, n), each frame's in its own basis, onto today's loadings."""
        basis, axes = residual_model(self.unknown_)
        turns = (self.bases_.reshape(-1, len(axes)) @ axes).reshape(*self.bases_.shape[:2], -1)
        out = scores @ turns[:, 1:].astype(scores.dtype)
        out += (turns[:, :1] - basis[0] @ axes).astype(scores.dtype)
        return np.asarray(out)

    @property
    def coefficients_(self) -> "xr.DataArray":
        """Maps of the EMSC coefficients."""
        names = self._known.names
        return self._maps(self.maps_[..., : len(names)], names)

    @property
    def concentrations_(self) -> "xr.DataArray":
        """Maps of each constituent's coefficient over the gain."""
        amounts = self._known.concentrations(self.maps_)
        return self._maps(amounts, [f"concentration{k}" for k in range(amounts.shape[-1])])

    @property
    def scores_(self) -> "xr.DataArray":
        """Maps of the OTFP scores."""
        n_terms, (*shape, width) = len(self._known.names), self.maps_.shape
        scores = self._current_scores(self.maps_.reshape(shape[0], -1, width)[..., n_terms:])
        scores[np.isnan(self.maps_[..., 0]).reshape(shape[0], -1)] = np.nan
        return self._maps(scores.reshape(*shape, -1), self.unknown_.get_feature_names_out())

    @property
    def loadings_(self) -> "xr.DataArray":
        """The spectra that the coefficients and the scores multiply."""
        terms = {"term": self.get_feature_names_out()}
        spectra = np.vstack([self.known_.design_, residual_model(self.unknown_)[0][1:]])
        return labeled(spectra, ("term", "band"), term=terms, band=self._bands_in.coords)

    def _trend_columns(self, maps: Floats) -> Floats:
        return np.concatenate([self._known.concentrations(maps), maps], axis=-1)

    @property
    def trends_(self) -> "xr.DataArray":
        """The frame means of the coefficients, the concentrations and the scores."""
        terms, n = self._known.names, self._known.n_constituents
        amounts, known, scores = np.split(_trends.means(self.sums_), [n, n + len(terms)], axis=1)
        means = np.hstack([known, amounts, self._current_scores(scores[:, None])[:, 0]])
        own = (f"concentration{k}" for k in range(n))
        names = Bands.named([*terms, *own, *self.unknown_.get_feature_names_out()])
        return labeled(means, ("frame", "band"), frame=self.coords_["frames"], band=names.coords)

    def reconstruct(self, frame: int, *, corrected: bool = False) -> "xr.DataArray":
        """Rebuild the fitted frame of this index, morphed and without most of its noise.

        `corrected` removes the baseline and the interferents, and divides by the gain.
        """
        self._check_fitted()
        check_number("frame", frame, -self.n_frames_seen_, self.n_frames_seen_ - 1, integer=True)
        stage = Rebuild(self._known, self.bases_[frame], corrected)
        values = map_pixels(Spectra.of(self.maps_[frame]), stage)
        image = labeled(values, containers.DIMS[3], band=self._bands_in.coords)
        own = {name: ((), *label) for name, label in of_frames(self.coords_, frame).items()}
        return placed(image.assign_coords(own), self.coords_)

    def frame_means(self, *, corrected: bool = True) -> "xr.DataArray":
        """Return the mean spectrum of each frame's `reconstruct`, over the pixels of `trends_`."""
        known, bands = self._known, self._bands_in.coords
        sums = _trends.updated(None, self.maps_, lambda maps: known.amounts(maps, corrected))
        terms, rest = np.split(_trends.means(sums), [len(known.names)], axis=1)
        means = terms @ self.known_.design_ + (rest[:, None] @ self.bases_)[:, 0]
        return labeled(means, ("frame", "band"), frame=self.coords_["frames"], band=bands)

    def frame_pca(self, n_components: int = 2) -> "xr.Dataset":
        """Return the principal components of the corrected `frame_means`: the path of the process.

        The Dataset holds ``scores`` (frame, component), ``loadings`` (component, band) and
        ``explained_variance_ratio``. Components beyond the rank of the means are zero.
        """
        means = self.frame_means().values
        check_number("n_components", n_components, 1, max(2, means.shape[1]), integer=True)
        shown = valid_pixels(means)
        scores = np.full((len(means), n_components), np.nan)
        centered = (means[shown] - means[shown].mean(axis=0)) * self._bands_in.good
        scores[shown], loadings, shares = bilinear(centered, n_components)
        spectra = labeled(loadings, ("component", "band"), band=self._bands_in.coords)
        return model_dataset(scores, spectra, shares, self.coords_)

    def archetypes(self) -> "xr.DataArray":
        """Return the ascending indices of the frames of which all others are mixtures.

        They are the corners of the convex hull of the first two `frame_pca` scores.
        """
        scores = self.frame_pca().scores.values
        shown = np.flatnonzero(valid_pixels(scores))
        try:
            corners = ConvexHull(scores[shown]).vertices
        except QhullError:  # the frames lie on a line
            corners = [scores[shown, 0].argmin(), scores[shown, 0].argmax()]
        frames = np.unique(shown[corners])
        return labeled(frames, ("frame",), frame=of_frames(self.coords_, frames))
