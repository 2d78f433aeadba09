"""
What is in each pixel of a farm scene
=====================================

A pixel of Indian Pines is 20 m wide, and in June most fields show more soil than crop. Unmixing
finds the purest spectra of the scene, without labels, and maps how much of each a pixel holds.
"""

# %%
import matplotlib.pyplot as plt

import skhyper as sh
from skhyper import display

cube, labels = sh.datasets.load_indian_pines()
unmixer = sh.Unmixer(n_endmembers=4).fit(cube)
display.plot_abundances(unmixer, cube)

# %%
# The residual shows what four endmembers do not explain. The depth of the chlorophyll absorption
# measures the green cover in another way, with no endmembers at all.
chlorophyll = sh.AbsorptionFeature((550, 760), fill=670).fit_transform(cube)

figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
display.plot_image(cube, ax=axes[0]).set_title("True color")
display.plot_map(unmixer.residuals(cube), ax=axes[1]).set_title("Residual (counts)")
display.plot_map(chlorophyll.sel(band="depth"), ax=axes[2]).set_title("Chlorophyll absorption")
plt.show()
