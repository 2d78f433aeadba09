"""Every block of Python in the README and the manual runs.

A block that follows a line ``<!-- needs the test data -->`` reads real measurements by their names
in the folder that SKHYPER_TEST_DATA names, and is skipped where that is not set.
"""

import os
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS_DATA = "<!-- needs the test data -->\n"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


# Several classes of Indian Pines lie in one field each, of which the splitter rightly warns.
@pytest.mark.filterwarnings("ignore:The classes .* lie mostly in one region")
# One labeled pixel of the EnMAP tiles holds no data.
@pytest.mark.filterwarnings("ignore:1 labeled pixels are missing")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_without_warnings(page, tmp_path, monkeypatch):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    data = os.environ.get("SKHYPER_TEST_DATA")
    for folder in Path(data).resolve().iterdir() if data and NEEDS_DATA in text else ():
        (tmp_path / folder.name).symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    for block in BLOCK.finditer(text):
        if not data and text.endswith(NEEDS_DATA, 0, block.start()):
            continue
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_above + block[1], page, "exec"), namespace)
    plt.close("all")
