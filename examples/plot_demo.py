"""
Classify the crops of Indian Pines
==================================

The whole job as one model: tune it, score it on fields that it has not seen, save it and map the
scene. The picture is saved as ``class_map.png``.

The scene and its labels are by Baumgardner, Biehl and Landgrebe (2015), CC BY 3.0.
"""

# %%
# Labeled pixels form a table, which remembers its image.
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh

cube, labels = sh.datasets.load_indian_pines()
X, y = sh.labeled_pixels(cube, labels)
print(f"Indian Pines: {cube.shape}, {len(y)} labeled pixels in {len(set(y))} classes\n")

# %%
# The classifier to try first. Each fold holds out whole fields, and the report marks the crops
# that have only one; the splitter's warning would say the same.
warnings.filterwarnings("ignore", "The classes .* one region", sh.SkhyperWarning)
model = sh.SpectralSpatialClassifier()
report = sh.evaluate(model, X, y)
print(report)

# %%
# A stock pipeline takes a spatial step too, and one search tunes it with the classifier. Given the
# search, ``evaluate`` scores it on fields that had no part in its choice.
pipeline = make_pipeline(sh.NAPCA(20), sh.EdgePreservingFilter(), SVC())
grid = {"edgepreservingfilter__sigma_range": [1, 4], "svc__C": [1, 10]}
others = {
    "NAPCA, filter and SVM, tuned": GridSearchCV(pipeline, grid, cv=sh.SpatialBlockKFold(2)),
    "SVM on the spectra": make_pipeline(StandardScaler(), SVC(C=100)),
}
print(f"\nAccuracy on unseen fields\n  {report.accuracy:.2f}  SpectralSpatialClassifier")
for name, other in others.items():
    print(f"  {sh.evaluate(other, X, y, n_jobs=2).accuracy:.2f}  {name}")
print(f"  {report.position_only:.2f}  Position alone")

# %%
# The final model learns from every label. One file stores it, and one call applies it.
with tempfile.TemporaryDirectory() as folder:
    sh.save_model(Path(folder, "crops.skh"), model.fit(X, y))
    class_map = sh.predict_map(sh.load_model(Path(folder, "crops.skh")), cube)

figure, axes = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
maps = {"Labels": labels, "Each field, held out": sh.to_map(X, report.predictions)}
for ax, (title, values) in zip(axes, (maps | {"Class map": class_map}).items(), strict=True):
    sh.display.plot_map(values, legend=values is class_map, ax=ax)
    ax.set_title(title)
figure.savefig("class_map.png", dpi=110)
print("\nSaved class_map.png")
