import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper.display import plot_abundances

ENDMEMBERS = {"leaf": [0.1, 0.6, 0.2], "soil $1": [0.3, 0.4, 0.5], "water": [0.1, 0.05, 0.0]}
SHARES = np.random.default_rng(0).dirichlet([3, 1, 9], (6, 7))
CUBE = sh.as_spectra(SHARES @ list(ENDMEMBERS.values()), wavelengths=[550, 800, 1600])


def test_a_model_gives_named_maps_on_one_scale_over_its_endmembers():
    maps, curves = plot_abundances(make_pipeline(sh.Unmixer(ENDMEMBERS)).fit(CUBE), CUBE)
    for k, (name, spectrum) in enumerate(ENDMEMBERS.items()):
        assert maps[k].get_title() == name
        assert maps[k].images[0].get_clim() == (0, 1)
        assert_allclose(maps[k].images[0].get_array(), SHARES[..., k], atol=1e-12)
        assert_allclose(curves[k].lines[0].get_ydata(), spectrum)
    maps[0].figure.canvas.draw()


def test_of_many_endmembers_the_most_abundant_are_drawn():
    abundances = sh.Unmixer(ENDMEMBERS).fit_transform(CUBE).transpose("band", ...)
    abundances[:, 0, 0] = np.nan
    (maps,) = plot_abundances(abundances, n_endmembers=2)
    assert [ax.get_title() for ax in maps] == ["water", "leaf"]


def test_refusals():
    for arguments in [(sh.Unmixer(ENDMEMBERS).fit(CUBE),), (sh.SNV().fit(CUBE), CUBE)]:
        with pytest.raises(TypeError, match="an Unmixer and an image"):
            plot_abundances(*arguments)
    with pytest.raises(ValueError, match="needs an image"):
        plot_abundances(SHARES[0])
