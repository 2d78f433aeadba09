"""
A video of drying wood
======================

What changes in a sample that shrinks while it dries? This example takes a simulated
near-infrared video apart into motion, known chemistry and what is left, and draws figures 4, 5, 7,
9, 10 and 11 of Vitale et al., "Hyperspectral video analysis by motion and intensity preprocessing
and subspace autoencoding". It ends with what goes wrong when the motion is ignored.
"""

# %%
# Fit the whole chain
# -------------------
# Water is the one constituent that we claim to know. The last frame is the reference.

import matplotlib.pyplot as plt
import numpy as np

import skhyper as sh
from skhyper.display import plot_flow, plot_video

wood = sh.datasets.make_video(42, (75, 112), 100, random_state=0)
video, wavelengths = wood.video, wood.video.wavelength
known = sh.EMSC(constituents=wood.water)
model = sh.VideoModel(known=known, unknown=sh.OTFPTransformer(1.0, max_components=4)).fit(video)
idle = model.motion_

plot_video(video)


def grid(n_rows, n_cols, height=2.0):
    size = (2.7 * n_cols, height * n_rows)
    return plt.subplots(n_rows, n_cols, figsize=size, layout="constrained", squeeze=False)[1]


def show(ax, image, title, **options):
    ax.set(title=title, xticks=[], yticks=[], facecolor="black")  # lost pixels are black
    return ax.imshow(image, **options)


# %%
# Motion and its compensation (figure 4)
# --------------------------------------
# Each frame is wider than the reference, so the reference's edges are out of its view. What
# remains after morphing is the water that has yet to leave, and no longer the grain.

frames = [1, 5, 20, 28, 39]
morphed = idle.transform(video[frames]).mean("band")
reference = video[-1].mean("band")
axes = grid(len(frames) + 1, 4, height=1.9)
show(axes[0, 0], reference, "Reference", cmap="gray")
for ax in axes[0, 1:]:
    ax.set_axis_off()
for row, k, image in zip(axes[1:], frames, morphed, strict=True):
    show(row[0], video[k].mean("band"), f"Frame {k}", cmap="gray")
    plot_flow(idle.flow_[k], step=10, vmax=5, legend=False, ax=row[1])
    row[1].set(title="Flow", xticks=[], yticks=[], xlabel="", ylabel="")
    show(row[2], image, "Morphed", cmap="gray")
    change = show(row[3], image - reference, "Intensity change", vmin=0, vmax=0.5)
plt.colorbar(change, ax=axes[1:, 3], shrink=0.4, label="Absorbance")

# %%
# The bilinear model of the motion (figure 5)
# -------------------------------------------
# Sideways, the wood shrinks steadily toward the reference at (0, 0). Up and down, the stage is
# bumped at random, which moves all pixels alike.

for row, direction, name in zip(
    grid(2, 3, 2.4), ("col", "row"), ("Horizontal", "Vertical"), strict=True
):
    motion = idle.motion_model(direction=direction)
    row[0].plot(*motion.scores.T, "o-", markersize=3, linewidth=0.7)
    row[0].set(title=f"{name} motion", xlabel="Score 1", ylabel="Score 2")
    for k, share in enumerate(motion.explained_variance_ratio.values):
        limit = np.nanmax(np.abs(motion.loadings[k]))
        title = f"Loading {k + 1} ({share:.1%})"
        show(row[k + 1], motion.loadings[k], title, cmap="RdBu_r", vmin=-limit, vmax=limit)

# %%
# Known variation: the EMSC spectra and their trends (figure 7)
# -------------------------------------------------------------


def spectra_and_trends(terms):
    for (top, bottom), (term, title) in zip(grid(2, len(terms)).T, terms.items(), strict=True):
        spectrum = model.loadings_.sel(term=term)
        peak = np.abs(spectrum).max()
        top.plot(wavelengths, spectrum / peak)
        top.set(title=title, xlabel="Wavelength (nm)")
        bottom.plot(trends.sel(band=term) * peak, ".-")
        bottom.set(xlabel="Frame")


trends = model.trends_
terms = {
    "baseline0": "Offset",
    "baseline1": "Slope",
    "baseline2": "Curvature",
    "gain": "Wood",
    "constituent0": "Water",
}
spectra_and_trends(terms)

# %%
# Unknown variation: the OTFP loadings and their trends (figure 9)
# ----------------------------------------------------------------
# OTFP finds the free water, whose bands are shifted from those that EMSC was given and which
# leaves in the first half of the video. The lignin and resin of the grain hardly change with time,
# and the last component is noise.

spectra_and_trends({f"otfp{k}": f"OTFP {k + 1}" for k in range(4)})

# %%
# The path of the process (figure 10)
# -----------------------------------
# The rebuilt frame means bend where the free water runs out. The archetypal frames are the
# corners of that path; the smoother it is, the more of them it has.

pca, archetypes = model.frame_pca(), model.archetypes().values
rebuilt = model.frame_means(corrected=False)
always_seen = ~idle.lost_.any(axis=0)
measured = idle.transform(video).values[:, always_seen].mean(axis=1)

(means, path), loadings = grid(2, 2, 2.6)
means.plot(wavelengths, measured.T, color="0.6", linewidth=2)
means.plot(wavelengths, rebuilt.T, color="C0", linewidth=0.4)
means.plot(wavelengths, (measured - rebuilt).T, color="C3", linewidth=0.4)
means.legend(means.lines[:: len(video)], ["Measured", "Rebuilt", "Residual"], fontsize="small")
means.set(xlabel="Wavelength (nm)", ylabel="Absorbance")
path.plot(*pca.scores[[*archetypes, archetypes[0]]].T, "o-.", color="0.7", label="Archetypes")
path.plot(*pca.scores.T, ".-", color="black", markersize=3, linewidth=0.5, label="Frames")
path.set(xlabel="Score 1", ylabel="Score 2")
path.margins(y=0.3)
path.legend(fontsize="small", loc="upper center", ncols=2, columnspacing=1)
for k, ax in enumerate(loadings):
    ax.plot(wavelengths, pca.loadings[k])
    ax.set(
        title=f"Loading {k + 1} ({pca.explained_variance_ratio[k]:.1%})", xlabel="Wavelength (nm)"
    )

# %%
# Maps of the coefficients in three archetypal frames (figure 11)
# ---------------------------------------------------------------

chosen = archetypes[[0, len(archetypes) // 2, -1]]
axes = plt.subplots(len(terms), figsize=(8, 9), layout="constrained")[1]
for ax, (term, title) in zip(axes, terms.items(), strict=True):
    plot_video(model.coefficients_.sel(band=term, drop=True).rename(title), frames=chosen, ax=ax)

# %%
# Without motion compensation
# ---------------------------
# The frame average hardly suffers. But a pixel then follows a place in the view and not a place in
# the wood, so the grain that slides past it is taken for a change in water and path length.

still = sh.VideoModel("passthrough", known).fit(video)
truth = wood.moisture[0] - wood.moisture[-1]
axes = grid(2, 3, 2.3)
show(axes[0, 0], truth, "True water loss")
for k, (name, fitted) in enumerate([("Compensated", model), ("Not compensated", still)], 1):
    water = fitted.concentrations_.sel(band="concentration0").values
    loss = water[0] - water[-1]
    r = np.corrcoef(loss[always_seen], truth[always_seen])[0, 1]
    show(axes[0, k], loss, f"{name}: r = {r:.2f}")
    gain = fitted.coefficients_.sel(band="gain").values
    show(axes[1, k], gain[0] / gain[-1], "Path length, first / last", vmin=0.85, vmax=1.25)
    axes[1, 0].plot(gain[:, 40, 20], label=name)
axes[1, 0].set(title="Path length at one pixel", xlabel="Frame")
axes[1, 0].legend(fontsize="small")
plt.show()
