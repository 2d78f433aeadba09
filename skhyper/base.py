"""The classes with which an estimator is written, inside skhyper and outside."""

from ._core import (
    Affine,
    Bands,
    Moments,
    PixelClassifier,
    PixelRegressor,
    PixelTransformer,
    SpatialTransformer,
    Spectra,
    Stage,
)

__all__ = [
    "Affine",
    "Bands",
    "Moments",
    "PixelClassifier",
    "PixelRegressor",
    "PixelTransformer",
    "SpatialTransformer",
    "Spectra",
    "Stage",
]
