"""
Classify a file on a Dask cluster
=================================

The pipeline that runs on an array also runs on a cluster: open the file with ``chunks=``. Each
worker reads its own lines, and only sums and labels travel.
"""

# %%
# A scan on disk
# --------------
# Indian Pines stands in for a scan of many gigabytes.

import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
from distributed import Client, LocalCluster
from sklearn.pipeline import make_pipeline

import skhyper as sh

folder = tempfile.TemporaryDirectory()
path = Path(folder.name, "pines.hdr")
image, labels = sh.datasets.load_indian_pines()
sh.write_envi(path, image)

# %%
# A cluster
# ---------
# For a real one, write ``Client("tcp://scheduler:8786")`` and keep the file where all workers see
# it. These two workers live in this process; a script that starts worker processes must stand
# under ``if __name__ == "__main__":``.

cluster = LocalCluster(
    n_workers=2,
    threads_per_worker=1,
    processes=False,
    protocol="tcp",
    host="127.0.0.1",
    dashboard_address="127.0.0.1:0",
)
client = Client(cluster)

# %%
# Score and fit
# -------------
# The labeled pixels are few enough for memory. The filter finds their neighbors in the file, and
# joblib sends the folds to the workers.

cube = sh.open_cube(path, chunks=30)
X, y = sh.labeled_pixels(cube, labels)
model = make_pipeline(sh.NAPCA(20), sh.EdgePreservingFilter(), sh.CLDA())
with joblib.parallel_config(backend="dask"):
    report = sh.evaluate(model, X, y, n_jobs=-1)
print(f"Accuracy on unseen fields: {report.accuracy:.2f}")
model.fit(X, y)

# %%
# Classify
# --------
# The map is computed as it is written, and is compared with that of a run without Dask.

sh.write_envi(path.with_name("map.hdr"), sh.predict_map(model, cube))
client.close()
cluster.close()

classes = sh.open_cube(path.with_name("map.hdr")).load()
print("Pixels that differ from a local run:", int((classes != sh.predict_map(model, image)).sum()))
folder.cleanup()

sh.display.plot_map(classes).set_title("Classified by two Dask workers")
plt.show()
