"""Time skhyper beside its peers: ``python -m benchmarks [topic ...] [-k text] [--large]``."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ.pop("OPENBLAS_CORETYPE", None)  # before NumPy loads, so that BLAS takes its best kernels

from benchmarks.harness import describe, measure_topic
from benchmarks.report import save, worst_first

TOPICS = sorted(path.stem for path in (Path(__file__).parent / "cases").glob("*.py"))

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; all by default")
parser.add_argument("-k", default="", help="only cases whose name and input contain this text")
parser.add_argument("--large", action="store_true", help="also the gigabyte inputs")
parser.add_argument("--save", action="store_true", help="rewrite the figures of the manual")
args = parser.parse_args()
if args.save and (args.topics or args.k):
    parser.error("--save replaces the whole table, so it takes no topics and no -k")

rows = []
for topic in args.topics or TOPICS:
    # A process for each, as the inputs that earlier topics keep would starve the gigabyte peers.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        rows += process.submit(measure_topic, topic, args.k, args.large).result()

print("\nThe worst ratios:", *map(describe, worst_first(rows)[:10]), sep="\n")
if args.save:
    save(rows)
