"""
Following a fermentation with PLS
=================================

How much glucose is left in the tank? These real mid-infrared spectra ship with chemotools
(P. Cabaneros Lopez and others, Technical University of Denmark): 21 mixtures of known glucose, and
1,629 spectra from a running fermentation, with samples for HPLC about every hour.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from chemotools.datasets import load_fermentation_test, load_fermentation_train
from sklearn.pipeline import make_pipeline

import skhyper as sh

mixtures, known = load_fermentation_train()
running, hplc = load_fermentation_test()
X, X_tank = (table.loc[:, 950:1550].to_numpy() for table in (mixtures, running))  # in 1/cm
y = known.glucose.rename("Glucose (g/l)")

# %%
# PLS chooses its components as it is fitted. `evaluate` repeats that choice within each fold.
model = make_pipeline(sh.SavGol(15, 2, deriv=1), sh.PLS(max_components=10)).fit(X, y)
pls, report = model[-1], sh.evaluate(model, X, y, cv=7)
print(report)

_, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
axes[0].plot(np.arange(1, 11), pls.cv_rmse_, marker="o")
axes[0].axvline(pls.n_components_, color="0.6", linestyle=":")
axes[0].set(xlabel="Components", ylabel="Held-out RMSE (g/l)")
report.plot(axes[1])
sh.display.plot_scores(model, X, y, ax=axes[2])

# %%
# In the tank the model follows the glucose, but reads too high, and often by more than its
# intervals allow. Q warns without the lab: the broth is far from all mixtures, so the calibration
# needs samples of it.
hours = np.arange(len(X_tank)) * 1.28 / 60
derivatives = model[:-1].transform(X_tank)
predicted, (low, high) = pls.predict(derivatives), pls.predict_interval(derivatives)
errors = np.interp(hplc.time, hours, predicted) - hplc.glucose
print(f"RMSE against HPLC: {np.sqrt(np.mean(errors**2)):.1f} g/l")

_, (top, bottom) = plt.subplots(2, sharex=True, height_ratios=[2, 1], layout="constrained")
top.fill_between(hours, low, high, alpha=0.3, linewidth=0, label="95% interval")
top.plot(hours, predicted, linewidth=0.7, label="PLS")
top.plot(hplc.time, hplc.glucose, "k.", label="HPLC")
top.set(ylabel=y.name)
top.legend()
bottom.semilogy(hours, pls.q_residuals(derivatives), linewidth=0.7)
highest = pls.q_residuals(model[:-1].transform(X)).max()
bottom.axhline(highest, color="k", linestyle=":", label="Highest of the mixtures")
bottom.set(xlabel="Time (h)", ylabel="Q")
bottom.legend()
plt.show()
