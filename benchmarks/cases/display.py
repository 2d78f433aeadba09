import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import spectral
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.scenes import scene
from skhyper import display


def tiled(cube, size):
    return sh.as_spectra(scene((size, size, 200))[0], wavelengths=cube.wavelength)


def stretched(channels):
    low, high = np.percentile(channels, [2, 98], axis=0)
    return np.clip((channels - low) / (high - low), 0, 1)


def numpy_projection(image, weights):
    return np.clip(image.reshape(-1, image.shape[-1]) @ weights, 0, 1)


def sklearn_pca(image):
    return stretched(PCA(3).fit_transform(image.reshape(-1, image.shape[-1])))


def scipy_one_bit(image):
    """Count transitions band by band; the choice of bands that follows is left out."""
    transitions = []
    for index in range(image.shape[-1]):
        band = np.ascontiguousarray(image[..., index])
        bits = band > ndimage.uniform_filter(band, 7)
        down, across = bits[1:] ^ bits[:-1], bits[:, 1:] ^ bits[:, :-1]
        transitions.append(np.count_nonzero(down) + np.count_nonzero(across))
    return transitions


def scipy_quality(image, rgb):
    drawn = np.random.default_rng(0).choice(image[..., 0].size, 2000, replace=False)
    colors = pdist(rgb2lab(rgb.reshape(-1, 3)[drawn]))
    return np.corrcoef(pdist(image.reshape(-1, image.shape[-1])[drawn]), colors), colors.mean()


def rendered(draw, *args, **options):
    """Draw on new axes and render the figure, as showing or saving it does."""
    figure = Figure()
    draw(*args, ax=figure.subplots(), **options)
    FigureCanvasAgg(figure).draw()


def imshow_bands(image, ax):
    ax.imshow(spectral.get_rgb(image, (29, 19, 9), stretch=(0.02, 0.98)))


def imshow_labels(labels, ax):
    artist = ax.imshow(labels, cmap="tab20", interpolation="nearest")
    ax.legend(handles=[Patch(color=artist.to_rgba(k), label=k) for k in np.unique(labels)])


def plot_class_means(image, labels, ax):
    for label in np.unique(labels):
        members = image[labels == label]
        mean, deviation = members.mean(axis=0), members.std(axis=0)
        ax.plot(mean, label=label)
        ax.fill_between(range(len(mean)), mean - deviation, mean + deviation, alpha=0.2)
    ax.legend()


def mapping_cases(image, size, large):
    """`image` is a function, so that a large one is only built if it is used."""
    name = f"image {size}x{size}x200 float32"
    for mapping in (display.TrueColor(), display.FixedEnvelopes(), display.ComponentRGB()):
        fitted = cache(lambda: mapping.fit(image()))
        yield Case(
            f"{mapping!r} transform",
            name,
            lambda: fitted().transform(image()),
            {
                "NumPy": lambda: numpy_projection(
                    image().values, fitted().components_.T.astype("f4")
                )
            },
            copy_of=lambda: image().values,
            copies=1.0 if size == 1000 else None,
            large=large,
        )
    yield Case(
        "ComponentRGB() fit_transform",
        name,
        lambda: display.ComponentRGB().fit_transform(image()),
        {"scikit-learn": lambda: sklearn_pca(image().values)},
        large=large,
    )
    yield Case(
        "OneBitBandSelector() fit",
        name,
        lambda: display.OneBitBandSelector().fit(image()),
        {"SciPy loop": lambda: scipy_one_bit(image().values)},
        speedup=5.0 if size == 1000 else None,
        large=large,
    )
    yield Case(
        "plot_image",
        name,
        lambda: rendered(display.plot_image, image()),
        {"spectral": lambda: rendered(imshow_bands, image().values)},
        large=large,
    )


def file_cases(cube):
    with tempfile.TemporaryDirectory() as folder:

        @cache
        def header():
            path = Path(folder) / "strip.hdr"
            line = np.tile(cube.values[..., :50].astype(np.uint16), (1, 28, 1)).transpose(0, 2, 1)
            with path.with_suffix(".raw").open("wb") as file:
                for _ in range(28):
                    file.write(np.ascontiguousarray(line))
            wavelengths = ", ".join(map(str, cube.wavelength.values[:50]))
            path.write_text(
                "ENVI\nsamples = 4060\nlines = 4060\nbands = 50\ndata type = 12\nbyte order = 0\n"
                f"interleave = bil\nwavelength = {{{wavelengths}}}\n"
            )
            return path

        yield Case(
            "plot_image",
            "ENVI file 4060x4060x50 uint16",
            lambda: rendered(display.plot_image, sh.read_envi(header())),
            {"spectral": lambda: rendered(imshow_bands, spectral.open_image(str(header())))},
            large=True,
        )


def cases():
    cube, labels = sh.datasets.load_indian_pines()
    small = tiled(cube, 145)
    yield from mapping_cases(lambda: small, 145, large=False)
    yield from mapping_cases(cache(partial(tiled, cube, 1000)), 1000, large=True)
    yield from file_cases(cube)

    name = "image 145x145x200 float32"
    X, y = small.values[labels > 0], labels.values[labels > 0]
    ours = display.NeuralRGB("probabilistic", random_state=0)
    network = MLPClassifier(hidden_layer_sizes=10, solver="lbfgs", max_iter=100, random_state=0)
    stock = make_pipeline(StandardScaler(), network)
    with warnings.catch_warnings(action="ignore"):
        ours.fit(X, y), stock.fit(X, y)
    yield Case(
        "NeuralRGB('probabilistic') fit",
        "table 10249x200 float32",
        lambda: ours.fit(X, y),
        {"scikit-learn": lambda: stock.fit(X, y)},
    )
    medium = tiled(cube, 500)
    yield Case(
        "NeuralRGB('probabilistic') transform",
        "image 500x500x200 float32",
        lambda: ours.transform(medium),
        {
            "scikit-learn": lambda: (
                stock.predict_proba(medium.values.reshape(-1, 200)) @ ours.colors_
            )
        },
        copy_of=medium.values,
    )
    rgb = display.ComponentRGB().fit_transform(small.values)
    yield Case(
        "display_quality",
        name,
        lambda: display.display_quality(small, rgb),
        {"SciPy": lambda: scipy_quality(small.values, rgb)},
    )
    for image in (small, medium):
        size = len(image)
        classes = np.pad(labels.values, (0, size - 145), "wrap")
        yield Case(
            "plot_spectra",
            f"image {size}x{size}x200 float32",
            lambda: rendered(display.plot_spectra, image, classes, background=None),
            {"Matplotlib": lambda: rendered(plot_class_means, image.values, classes)},
        )
    for size in (145, 4000):
        classes = np.pad(labels.values, (0, size - 145), "wrap")
        yield Case(
            "plot_map",
            f"labels {size}x{size}",
            lambda: rendered(display.plot_map, classes, background=None),
            {"Matplotlib": lambda: rendered(imshow_labels, classes)},
        )
    model = sh.NAPCA(4).fit(small)

    def components():
        figure = Figure()
        display.plot_components(model, small, axes=figure.subplots(2, 4))
        FigureCanvasAgg(figure).draw()

    yield Case("plot_components", name, components)
