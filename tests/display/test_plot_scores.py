import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from sklearn.decomposition import NMF, PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper.display import plot_scores

CUBE = sh.as_spectra(np.random.default_rng(0).random((9, 11, 6)))
TABLE = CUBE.values.reshape(-1, 6)


def points(ax):
    drawn = np.asarray(ax.collections[0].get_offsets())
    return drawn[np.argsort(drawn[:, 0])]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model", [PCA(3), NMF(3, random_state=0), sh.PLS(3), make_pipeline(sh.SNV(), PCA(3))], ids=str
)
def test_the_points_are_the_scores_of_any_projector(model):
    scores = model.fit(TABLE, TABLE[:, 0]).transform(TABLE)
    expected = scores[np.argsort(scores[:, 2])][:, [2, 0]]
    for source in ((model, TABLE), (model, CUBE), (model, CUBE.chunk(row=4)), (None, scores)):
        assert_allclose(points(plot_scores(*source, components=(2, 0))), expected, atol=1e-9)


def test_a_spatial_step_works_on_a_labeled_table():
    X, y = sh.labeled_pixels(CUBE, np.indices((9, 11))[1] // 4)
    model = make_pipeline(sh.NAPCA(2), sh.EdgePreservingFilter()).fit(X, y)
    expected = np.sort(model.transform(X).values[:, 0])
    assert_allclose(points(plot_scores(model, X, y))[:, 0], expected)


def test_classes_keep_their_names_and_colors_and_small_ones_are_not_thinned(pines):
    cube, labels = pines
    colors = [to_hex((k / 16, 0, 0)) for k in range(17)]
    ax = plot_scores(sh.NAPCA(2).fit(cube), cube, labels, class_colors=colors, max_points=1000)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(labels.class_names[1:])
    drawn = [to_hex(color) for color in ax.collections[0].get_facecolors()]
    assert 950 < len(drawn) <= 1000
    assert drawn.count(colors[9]) == (labels == 9).sum() == 20


def test_measured_values_color_their_own_points_and_gaps_are_left_out():
    y, X = pd.Series(TABLE[:, 0], name="fat in $ and $", copy=True), TABLE.copy()
    y[3] = X[5, 1] = np.nan
    ax = plot_scores(None, X, y)
    assert len(points(ax)) == 97
    assert_allclose(ax.collections[0].get_array(), ax.collections[0].get_offsets()[:, 0])
    label = ax.figure.axes[-1].yaxis.label
    assert (label.get_text(), label.get_parse_math()) == (y.name, False)
    assert plot_scores(None, TABLE, np.arange(99)).get_legend() is None


def test_bad_input_is_named():
    for arguments, options, message in [
        ((PCA(1).fit(TABLE), TABLE), {}, "only one score"),
        ((None, TABLE), {"components": (0, 6)}, "components=6"),
        ((None, TABLE), {"components": 2}, "two positions"),
        ((Ridge().fit(TABLE, TABLE[:, 0]), TABLE), {}, "no transform"),
        ((None, TABLE * np.nan), {}, "no valid pixels"),
        ((None, CUBE, np.zeros((9, 11), int)), {}, "labels no pixel"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_scores(*arguments, **options)
