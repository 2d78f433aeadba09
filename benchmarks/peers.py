"""What users run today in place of each pixelwise estimator.

Each entry has the estimator, and for each peer a function that does the same job, fitting
included, on a bare table or image. "NumPy" is what a skilled user would write: float32, in place
where that is easy, and matrix products wherever a step is linear.
"""

import numpy as np
import spectral
from chemotools import scatter, smooth
from scipy import interpolate, linalg, signal
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import StandardScaler

import skhyper as sh


def table(X):
    return X.reshape(-1, X.shape[-1])


def floats(X):
    return X.astype(np.float32) if X.dtype.kind != "f" else X


def mnf(image):
    image = floats(image)
    return spectral.mnf(spectral.calc_stats(image), spectral.noise_from_diffs(image))


def minmax(X):
    low = X.min(axis=-1, keepdims=True)
    out = floats(X - low)
    out /= X.max(axis=-1, keepdims=True) - low
    return out


def snv(X):
    X = floats(X)
    out = X - X.mean(axis=-1, keepdims=True)
    out /= np.sqrt(np.einsum("...i,...i", out, out) / X.shape[-1])[..., None]
    return out


def calibrate(X, white, dark):
    out = X - dark
    out *= 1 / (white - dark)
    return out


def absorbance(X):
    out = np.maximum(floats(X), 1e-4)
    return np.negative(np.log10(out, out=out), out=out)


def savgol(X):
    X = table(floats(X))
    return X @ signal.savgol_filter(np.eye(X.shape[1], dtype=X.dtype), 11, 2)


def emsc(X, order=2, reference=None):
    X = table(floats(X))
    powers = np.vander(np.linspace(-1, 1, X.shape[1]), order + 1).T
    design = np.vstack([X.mean(axis=0) if reference is None else reference, powers])
    amounts = X @ np.linalg.pinv(design).astype(X.dtype)
    out = amounts[:, 1:] @ powers.astype(X.dtype)
    np.subtract(X, out, out=out)
    out /= amounts[:, :1]
    return out


def scatter_of(X):
    return (X.T @ X).astype(np.float64) / len(X)


def napca(image, n_components=20):
    centered = floats(image) - table(image).mean(axis=0, dtype=floats(image[:1]).dtype)
    noise = scatter_of(table(np.diff(centered[::3], axis=1))) / 2
    vectors = linalg.eigh(scatter_of(table(centered)), noise)[1][:, : -n_components - 1 : -1]
    return table(centered) @ vectors.astype(centered.dtype)


def clda(X, y):
    """Return the centered pixels, and the weights that set the class means apart."""
    X = table(floats(X))
    X, members = X - X.mean(axis=0), (y == np.unique(y)[:, None]).astype(X.dtype)
    shares = members.mean(axis=1, keepdims=True, dtype=np.float64)
    means = members @ X / (shares * len(X))
    within = scatter_of(X) - means.T @ (shares * means)
    return X, np.linalg.solve(within, means.T).astype(X.dtype)


def corrections(wavelengths, white, dark):
    """Return ``name: (estimator, peers)``; the aim for each is at most two copies."""
    keep = (wavelengths < 1340) | (wavelengths > 1460)
    target = (wavelengths[:-1:2] + wavelengths[1::2]) / 2

    def fitted_on_table(estimator):
        return lambda X: estimator.fit_transform(table(floats(X)))

    def spy_resample(X):
        return table(X) @ spectral.BandResampler(wavelengths, target).matrix.T.astype(np.float32)

    return {
        "ReflectanceCalibrator": (
            sh.ReflectanceCalibrator(white, dark),
            {"NumPy": lambda X: calibrate(X, white, dark)},
        ),
        "Absorbance": (sh.Absorbance(), {"NumPy": absorbance}),
        "SavGol(11, 2)": (
            sh.SavGol(11, 2),
            {
                "NumPy": savgol,
                "SciPy": lambda X: signal.savgol_filter(floats(X), 11, 2),
                "chemotools": fitted_on_table(smooth.SavitzkyGolayFilter(11, 2)),
            },
        ),
        "EMSC": (
            sh.EMSC(),
            {
                "NumPy": emsc,
                "chemotools": fitted_on_table(scatter.ExtendedMultiplicativeScatterCorrection()),
            },
        ),
        "MSC": (
            sh.MSC(),
            {
                "NumPy": lambda X: emsc(X, 0),
                "chemotools": fitted_on_table(scatter.MultiplicativeScatterCorrection()),
            },
        ),
        "SNV": (
            sh.SNV(),
            {"NumPy": snv, "chemotools": fitted_on_table(scatter.StandardNormalVariate())},
        ),
        "MinMaxNormalizer": (sh.MinMaxNormalizer(), {"NumPy": minmax}),
        "BandSelector": (
            sh.BandSelector(drop=(1340, 1460), wavelengths=wavelengths),
            {"NumPy": lambda X: floats(X.compress(keep, axis=-1))},
        ),
        "BandResampler": (
            sh.BandResampler(target, wavelengths=wavelengths),
            {
                "SciPy": lambda X: interpolate.interp1d(wavelengths, floats(X))(target),
                "SPy": spy_resample,
            },
        ),
    }


def projectors(labels):
    """Return ``name: (estimator, peers)`` for the steps that learn a covariance."""
    y = labels.ravel()
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=1e-4)
    mnfs = {"NumPy's MNF": napca, "SPy's MNF": lambda X: mnf(X).reduce(floats(X), num=20)}
    ldas = {
        "NumPy": lambda X: np.matmul(*clda(X, y)),
        "LDA": lambda X: lda.fit_transform(table(floats(X)), y),
    }
    return {
        "NAPCA(20)": (sh.NAPCA(20), mnfs),
        "INAPCA(20)": (sh.INAPCA(20), mnfs),
        "CLDA": (sh.CLDA(), ldas),
        "Pixelwise(PCA(20))": (
            sh.Pixelwise(PCA(20)),
            {"reshape": lambda X: PCA(20).fit_transform(table(floats(X)))},
        ),
        "Pixelwise(StandardScaler())": (
            sh.Pixelwise(StandardScaler()),
            {"reshape": lambda X: StandardScaler().fit_transform(table(floats(X)))},
        ),
    }
