"""Unit-root and cointegration tests of spectra, read as series over wavelength."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.linalg import null_space
from statsmodels.tsa.adfvalues import mackinnoncrit, mackinnonp
from statsmodels.tsa.stattools import adfuller
from statsmodels.tsa.vector_ar.vecm import VECM

Series = NDArray[np.float64]

# 5% points of the trace statistic for 1 to 12 common trends (MacKinnon, Haug and Michelis),
# by VECM's name for the deterministic terms. statsmodels has no table for "ci" or "coli".
TRACE_CRITICAL_VALUES = {
    "n": (4.1299, 12.3209, 24.2760, 40.1749, 60.0614, 83.9371,
          111.7805, 143.6691, 179.5098, 219.4016, 263.2603, 311.1288),
    "ci": (9.1645, 20.2618, 35.1928, 54.0790, 76.9728, 103.8473,
           134.6780, 169.5991, 208.4374, 251.2650, 298.1594, 348.9784),
    "co": (3.8415, 15.4947, 29.7971, 47.8561, 69.8189, 95.7537,
           125.6154, 159.5297, 197.3709, 239.2354, 285.1425, 334.9837),
    "coli": (12.5180, 25.8721, 42.9153, 63.8761, 88.8038, 117.7082,
             150.5585, 187.4701, 228.2979, 273.1889, 322.0692, 374.9076),
}  # fmt: skip
MODEL_NAMES = {
    "n": "no deterministic terms",
    "ci": "constant inside",
    "co": "constant outside",
    "coli": "constant outside, trend inside",
}
MAX_SERIES = len(TRACE_CRITICAL_VALUES["n"])
TOLERANCE = 1e-6  # relative; spectra may have been rounded to float32


@dataclass(frozen=True, repr=False)
class CointegrationReport:
    """Test results at the 5% level; printing it shows both tables.

    Attributes
    ----------
    adf : DataFrame
        Augmented Dickey-Fuller test of each signature and residual. The null hypothesis is a
        unit root.
    johansen : DataFrame
        Johansen trace test for each deterministic model and rank. The null hypothesis is at
        most `rank` cointegrating vectors. Empty for a single signature.
    """

    adf: pd.DataFrame
    johansen: pd.DataFrame

    def __repr__(self) -> str:
        number = "{:.4f}".format
        adf = self.adf.to_string(float_format=number)
        johansen = self.johansen.to_string(float_format=number)
        if self.johansen.empty:
            johansen = "It needs two or more signatures; fit by class, or pass some to report()."
        return (
            f"ADF test at 5% (null: a unit root)\n{adf}\n\n"
            f"Johansen trace test at 5% (null: at most `rank` cointegrating vectors)\n{johansen}"
        )


def check_series(series: Series, names: Sequence[str], lags: int) -> None:
    """Refuse series, one per row, on which an autoregression of this order is undefined."""
    n_series, n_bands = series.shape
    # Lagged differences, levels, two deterministic terms and a regular error covariance.
    needed = lags + 1 + n_series * (lags + 2) + 2
    if n_bands < needed:
        raise ValueError(
            f"The spectra are too short: {n_series} series with lags={lags} need at least {needed} "
            f"bands, but n_features = {n_bands}. Lower lags, or use fewer signatures."
        )
    steps = np.diff(series)
    sizes = np.abs(series).max(axis=1)
    for name, step, size in zip(names, steps, sizes, strict=True):
        if np.ptp(step) <= TOLERANCE * size:
            raise ValueError(
                f"The series {name!r} is constant or a straight line, so it has no stochastic "
                "trend to test; leave it out."
            )
    steps = (steps - steps.mean(axis=1, keepdims=True)) / sizes[:, None]
    combinations, spreads, _ = np.linalg.svd(steps, full_matrices=False)
    if spreads[-1] <= TOLERANCE * max(spreads[0], 1.0):
        involved = [names[int(k)] for k in np.flatnonzero(np.abs(combinations[:, -1]) > 1e-3)]
        raise ValueError(
            f"The series {involved} are identical up to a gain and a straight line, or one is a "
            "mixture of the others, so no cointegrating vector can be estimated; leave one out."
        )
    windows = np.hstack(list(sliding_window_view(steps, lags + 1, axis=1)))
    spreads = np.linalg.svd(windows - windows.mean(axis=0), compute_uv=False)
    if spreads[-1] <= TOLERANCE * spreads[0]:  # statsmodels would invert its square
        raise ValueError(
            f"The series {list(names)} are so smooth that {lags + 1} bands predict the next one "
            "exactly, which leaves the tests undefined. Lower lags, or use unsmoothed spectra."
        )


def fit_vecm(series: Series, *, rank: int, lags: int, deterministic: str) -> Any:
    """Return statsmodels' error-correction model of the series, one per row."""
    # One common scale changes neither the vectors nor the tests, and keeps determinants in range.
    scaled = series.T / np.diff(series).std()
    model = VECM(scaled, k_ar_diff=lags, coint_rank=rank, deterministic=deterministic)
    return model.fit()


def johansen_vectors(series: Series, *, lags: int, deterministic: str) -> tuple[Series, Series]:
    """Return the cointegrating vectors, one per row, and the weights of the one common trend."""
    beta = fit_vecm(series, rank=len(series) - 1, lags=lags, deterministic=deterministic).beta
    weights = null_space(beta.T)[:, 0]
    return beta.T, weights / np.copysign(np.abs(weights).sum(), weights.sum())


def adf_statistic(values: Series, name: str, lags: int, regression: str) -> float:
    """Return the augmented Dickey-Fuller statistic at a fixed lag order."""
    check_series(values[None], [name], lags)
    with warnings.catch_warnings():
        # statsmodels 0.15 announces a new return type, with an option that 0.14 lacks.
        warnings.filterwarnings("ignore", "adfuller", FutureWarning)
        return float(adfuller(values, maxlag=lags, regression=regression, autolag=None)[0])


def adf_table(
    signatures: Series, residuals: Series, names: Sequence[str], lags: int, trend: str
) -> pd.DataFrame:
    """Return the ADF test of each signature, with a constant, and of its residual."""
    n_bands = signatures.shape[1]
    tests = [
        (name, adf_statistic(values, name, lags, "c"), "c", 1, n_bands - lags - 1)
        for name, values in zip(names, signatures, strict=True)
    ]
    for name, values, residual in zip(names, signatures, residuals, strict=True):
        if np.ptp(residual) > TOLERANCE * np.abs(values).max():  # or it is the trend itself
            label = f"residual of {name}"
            statistic = adf_statistic(residual - residual.mean(), label, lags, "n")
            # A fitted residual looks more stationary than it is, so it takes Engle and Granger's
            # critical values. None are published for a regression without a constant.
            tests.append((label, statistic, trend.replace("n", "c"), 2, n_bands - 1))
    rows = []
    for name, statistic, terms, n_series, n_observations in tests:
        critical = mackinnoncrit(n_series, terms, n_observations)[1]
        p_value = mackinnonp(statistic, terms, n_series)
        rows.append((name, statistic, critical, statistic < critical, p_value))
    columns = ["series", "statistic", "critical_value", "null_rejected", "p_value"]
    return pd.DataFrame(rows, columns=columns).set_index("series")


def johansen_table(series: Series, names: Sequence[str], lags: int) -> pd.DataFrame:
    """Return the trace test of every rank under each of the four deterministic models."""
    n_series = len(series)
    if n_series > MAX_SERIES:
        raise ValueError(
            f"Critical values of the Johansen test exist for at most {MAX_SERIES} series, but "
            f"there are {n_series} signatures; report on a fit with fewer."
        )
    rows = []
    if n_series > 1:
        check_series(series, names, lags)
        for terms, model in MODEL_NAMES.items():
            likelihoods = [
                fit_vecm(series, rank=rank, lags=lags, deterministic=terms).llf
                for rank in range(n_series + 1)
            ]
            for rank in range(n_series):
                # The trace statistic is the likelihood ratio against the model of full rank.
                statistic = 2 * (likelihoods[-1] - likelihoods[rank])
                critical = TRACE_CRITICAL_VALUES[terms][n_series - rank - 1]
                rows.append((rank, model, statistic, critical, statistic > critical))
    rows.sort(key=lambda row: row[0])
    columns = ["rank", "model", "statistic", "critical_value", "null_rejected"]
    return pd.DataFrame(rows, columns=columns).set_index(["rank", "model"])
