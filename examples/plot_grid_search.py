"""
Tune preprocessing with GridSearchCV
====================================

How much smoothing, and how many components, does a linear classifier want? The table keeps its
wavelengths and positions inside the search: ``SavGol`` fits on the true axis, ``NAPCA`` measures
the noise between neighbors, and the splitter finds its fields, with no further argument.
"""

# %%
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skhyper as sh

X, y = sh.labeled_pixels(*sh.datasets.load_indian_pines())
model = make_pipeline(sh.SavGol(), sh.NAPCA(), sh.CLDA())
grid = {"savgol__window_length": [5, 11, 25], "napca__n_components": [5, 10, 20, 40, 80]}
search = GridSearchCV(model, grid, cv=sh.SpatialBlockKFold()).fit(X, y)
print(search.best_params_)

# %%
# The folds that chose the parameters flatter them. `evaluate` repeats the search within each fold.
for name, one in {"CLDA on all bands": sh.CLDA(), "The search": search}.items():
    print(f"{name}: {sh.evaluate(one, X, y).accuracy:.3f} on unseen fields")

# %%
# More components help, up to about the accuracy of all bands: the best point's lead does not
# survive the nested test above.
scores = pd.DataFrame(search.cv_results_).pivot(
    index="param_napca__n_components",
    columns="param_savgol__window_length",
    values="mean_test_score",
)
ax = scores.plot(marker="o", xlabel="NAPCA components", ylabel="Accuracy on held-out fields")
ax.legend(title="Window (bands)")
plt.show()
