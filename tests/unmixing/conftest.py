import numpy as np
import pytest


@pytest.fixture(scope="session")
def materials():
    """Make smooth, distinct spectra of 60 bands."""

    def make(count, seed=0, n_bands=60):
        rng, axis = np.random.default_rng(seed), np.linspace(0, 1, n_bands)
        centers, widths = rng.random((count, 6, 1)), rng.uniform(0.03, 0.15, (count, 6, 1))
        return 0.1 + 0.25 * np.exp(-(((axis - centers) / widths) ** 2)).sum(axis=1)

    return make
