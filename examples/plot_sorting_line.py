"""
A sorting line
==============

Kernels and shells pass a push-broom camera, whose raw counts are classified line by line. Plastic,
which the model has never seen, is marked as unknown. In mid-shift the lamp has aged, and a new
white reference puts that right.
"""

# %%
# A simulated camera, with a hot element and a dead column, looks at a dark belt.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from skimage.draw import ellipse
from sklearn.pipeline import make_pipeline

import skhyper as sh

rng, wavelengths, n_cols = np.random.default_rng(0), np.linspace(950, 1700, 64), 96


def absorbing(level, *peaks):
    return level - sum(depth * np.exp(-(((wavelengths - at) / 45) ** 2)) for at, depth in peaks)


materials = np.array(
    [
        np.full(64, 0.04),  # the belt
        absorbing(0.6, (1210, 0.2), (1450, 0.15)),  # a kernel
        absorbing(0.5, (1210, 0.05), (1450, 0.2)),  # a shell
        absorbing(0.6, (1210, 0.2), (1400, 0.1), (1660, 0.15)),  # plastic
    ]
)


def camera(reflectance, lamp):
    counts = 100 + 3000 * lamp * reflectance * np.hanning(3 * n_cols)[n_cols:-n_cols, None]
    counts = rng.poisson(4 * counts) // 4
    return sh.as_spectra(counts.astype(np.uint16), wavelengths=wavelengths)


def scan(n_lines, shares, lamp=1.0):
    """Return the counts of some belt, and which material each pixel shows."""
    truth, shade = np.zeros((n_lines, n_cols), int), np.ones((n_lines, n_cols, 1))
    for center in np.mgrid[10:n_lines:20, 12:n_cols:24].reshape(2, -1).T:
        spot = ellipse(*center + rng.integers(-2, 3, 2) * [1, 2], 7, 5, rotation=rng.uniform(0, 3))
        truth[spot], shade[spot] = rng.choice([1, 2, 3], p=shares), rng.uniform(0.7, 1.2)
    counts = camera(materials[truth] * shade, lamp)
    counts[:, 35, 20] += 900
    counts[:, 60] = 100
    return counts, truth


def white(lamp=1.0):
    return camera(np.ones((50, n_cols, 64)), lamp)


# %%
# One pipeline goes from counts to classes. It learns from kernels and shells alone.
counts, truth = scan(400, [0.5, 0.5, 0])
labels = xr.DataArray(truth, attrs={"class_names": ["Belt", "Kernel", "Shell"], "fill": 0})
model = make_pipeline(
    sh.ReflectanceCalibrator(white(), dark=100),
    sh.DetectorRepair(),
    sh.PixelMasker("brightness", 0.15),
    sh.RejectUnknown(sh.CLDA(), false_alarm_rate=0.002),
).fit(*sh.labeled_pixels(counts, labels))

# %%
# Each line is classified as it arrives, and the counter reports each object once it has passed.
counter, lines, tables = sh.ObjectCounter(pixel_size=0.5), [], []


def sort(counts):
    compiled = sh.compile_pipeline(model)
    for row in range(len(counts)):
        lines.append(compiled.predict(counts[row : row + 1]))
        tables.append(counter.update(lines[-1]))


mixed, aged = [0.55, 0.3, 0.15], np.linspace(0.7, 0.95, 64)
sort(scan(120, mixed)[0])
sort(scan(40, mixed, aged)[0])  # all of it is now unknown

# %%
# Only the calibration and the repair are fitted again; the classifier stays as it is.
counts, _ = scan(120, mixed, aged)
model.set_params(reflectancecalibrator__white=white(aged))
model[:2].fit(counts)
sort(counts)

objects = pd.concat([*tables, counter.finish()])
print(objects.groupby("name").area.agg(["count", "mean"]))

ax = plt.subplots(figsize=(9, 3.6), layout="constrained")[1]
sh.display.plot_map(xr.concat(lines, "row").rename(row="x", col="y").T, ax=ax)
for line, event in ((120, "the lamp ages"), (160, "new white")):
    ax.axvline(line, color="k", linestyle="--")
    ax.text(line, -3, event, ha="center")
ax.set(xlabel="Line", ylabel="Column")
plt.show()
