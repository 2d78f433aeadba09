import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import settings
from sklearn.base import BaseEstimator, clone
from threadpoolctl import threadpool_limits

import skhyper as sh

matplotlib.use("Agg")
# No deadline: a kernel compiles on its first call.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real measurements."""
    folder = os.environ.get("SKHYPER_TEST_DATA")
    if not folder:
        pytest.skip("SKHYPER_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def pines():
    """The Indian Pines cube and its labels; tests must not change them."""
    return sh.datasets.load_indian_pines()


@pytest.fixture
def one_thread():
    """For tests that compare peaks of memory, which with more threads depend on their timing."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def rebuilt():
    """Copy a fitted estimator through its public attributes, which must hold plain data."""

    def check(value):
        if type(value) in (dict, list, tuple):
            for part in value.items() if type(value) is dict else value:
                check(part)
        else:
            plain = (np.ndarray, np.generic, int, float, str, type(None), BaseEstimator)
            assert isinstance(value, plain), type(value)

    def rebuild(fitted):
        state = {name: value for name, value in vars(fitted).items() if not name.startswith("_")}
        check(state)
        twin = clone(fitted)
        vars(twin).update(state)
        return twin

    return rebuild
