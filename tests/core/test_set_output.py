import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skhyper as sh


@pytest.mark.filterwarnings("ignore:The classes .* lie mostly in one region")
def test_pandas_output_keeps_the_positions_that_the_noise_comes_from(pines):
    X, y = sh.labeled_pixels(pines[0][..., ::8].astype(float), pines[1])
    model = make_pipeline(sh.SavGol(5), sh.NAPCA(3))
    expected = model.fit_transform(X)
    out = model.set_output(transform="pandas").fit_transform(X)
    assert model[-1].noise_method_ == "spatial"
    assert_allclose(out, expected, atol=1e-8)
    scaled = StandardScaler().set_output(transform="pandas").fit_transform(out)
    splitter = sh.SpatialBlockKFold()
    assert_allclose(next(splitter.split(scaled, y))[0], next(splitter.split(X, y))[0])


def test_pandas_output_keeps_wavenumbers_apart_from_nanometers():
    X = sh.as_spectra([[1.0, 2.0]], wavelengths=[600, 700])
    X.wavelength.attrs["units"] = "1/cm"
    model = make_pipeline(sh.SNV(), sh.SNV(), sh.BandSelector((500, 650)))
    with pytest.raises(ValueError, match="wavenumbers"):
        model.set_output(transform="pandas").fit(X)


def test_images_and_video_pass_under_a_global_setting():
    video = sh.datasets.make_video(random_state=0).video[-2:]
    with sklearn.config_context(transform_output="pandas"):
        steps = sh.IDLEMotionCompensator(), sh.NAPCA(2), sh.EdgePreservingFilter()
        out = make_pipeline(*steps).fit_transform(video)
    assert out.shape == (*video.shape[:3], 2)
    assert np.isfinite(out[-1]).all()
