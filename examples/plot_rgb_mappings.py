"""
Every RGB mapping on one scene
==============================

Which three numbers should stand for 200 bands? Each mapping below draws Indian Pines, with its
distance correlation (do colors differ as spectra do?), the mean CIELAB distance between its class
colors, and its entropy in bits. The last two rows have seen the labels on which they are measured.
"""

# %%
import matplotlib.pyplot as plt
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import skhyper as sh
from skhyper import display

cube, labels = sh.datasets.load_indian_pines()
mappings = {
    "True color": display.TrueColor(),
    "Gaussian envelopes": display.FixedEnvelopes(),
    "Stretched matching functions": display.FixedEnvelopes("cmf"),
    "One-bit band selection": display.OneBitBandSelector(),
    "PCA in CIELAB": display.ComponentRGB(),
    "PCA, classic": display.ComponentRGB(space="rgb"),
    "PCA, joint stretch": display.ComponentRGB(space="rgb-joint"),
    "NAPCA": display.ComponentRGB(sh.NAPCA()),
    "INAPCA": display.ComponentRGB(sh.INAPCA()),
    "LDA": display.ComponentRGB(LinearDiscriminantAnalysis()),
    "CLDA": display.ComponentRGB(sh.CLDA()),
    "CLDA, linear": display.ComponentRGB(sh.CLDA(), space="rgb"),
    "Neural, direct": display.NeuralRGB(random_state=0),
    "Neural, probabilistic": display.NeuralRGB("probabilistic", random_state=0),
}

figure, axes = plt.subplots(4, 4, figsize=(11, 12.2), layout="constrained")
for ax, (name, mapping) in zip(axes.flat, mappings.items(), strict=False):
    rgb = mapping.fit_transform(cube, labels)
    quality = display.display_quality(cube, rgb, labels)
    figures = "r {distance_correlation:.2f}, classes {class_separability:.0f}, {entropy:.1f} bits"
    display.plot_image(rgb, ax=ax).set_title(f"{name}\n{figures.format(**quality)}", size="medium")
display.plot_map(labels, legend=False, ax=axes[3, 2]).set_title("Labels", size="medium")
for ax in axes.flat:
    ax.set_axis_off()

# %%
# The labeled fields over the true-color picture.
display.plot_map(labels, over=cube)

# %%
# The spectra behind the colors, for four of the classes. The curves break where the water
# absorption bands were removed and where two spectrometers overlap.
display.plot_spectra(cube, labels.where(labels.isin([2, 8, 14, 16]), 0))

# %%
# The components that the NAPCA picture is made of, and the next one.
display.plot_components(mappings["NAPCA"].projector_, cube)
plt.show()
