"""The package as a whole: its imports, and how it behaves where little is installed."""

import ast
import graphlib
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skhyper as sh

ROOT = Path(sh.__file__).parent
SUBPACKAGES = sorted(path.parent.name for path in ROOT.glob("*/__init__.py"))


def imports_of(subpackage):
    """Yield the dotted names, below skhyper, that a subpackage imports from outside itself."""
    for path in (ROOT / subpackage).rglob("*.py*"):
        if path.suffix not in (".py", ".pyi"):
            continue
        package = ["skhyper", *path.relative_to(ROOT).parts[:-1]]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else []
                module = ".".join(filter(None, [*start, node.module]))
                names = [f"{module}.{alias.name}" for alias in node.names]
            for top, *parts in (name.split(".") for name in names):
                if top == "skhyper" and parts[:1] != [subpackage]:
                    yield parts


def python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options).strip()


def test_imports_point_one_way():
    graph = {
        name: {parts[0] for parts in imports_of(name)} & {*SUBPACKAGES} for name in SUBPACKAGES
    }
    assert graph["_core"] == set()
    assert graph["preprocessing"] == graph["decomposition"] == {"_core"}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SUBPACKAGES)


def test_no_subpackage_imports_a_siblings_private_module():
    found = [parts for name in SUBPACKAGES for parts in imports_of(name)]
    assert [parts for parts in found if any(part.startswith("_") for part in parts[1:])] == []


def test_the_core_stays_small_and_the_manual_imports_nothing_private():
    assert len(importlib.import_module("skhyper._core").__all__) <= 50
    pages = [
        ROOT.parent / "README.md",
        *ROOT.parent.glob("docs/*.md"),
        *ROOT.parent.glob("examples/*.py"),
    ]
    private = re.compile(r"\b(from|import) skhyper[\w.]*\._|\bsh(\.\w+)*\._")
    assert [page.name for page in pages if private.search(page.read_text("utf-8"))] == []


def test_every_public_name_exists_and_is_documented():
    for subpackage in SUBPACKAGES[1:]:
        module = getattr(sh, subpackage)
        for name in module.__all__:
            assert getattr(module, name).__doc__
            if subpackage != "datasets" and not name.startswith("plot_"):
                assert getattr(sh, name) is getattr(module, name)


def test_importing_loads_nothing_heavy_and_a_plain_step_little():
    code = """
import sys, skhyper
print("numpy" in sys.modules)
skhyper.SavGol().fit_transform([[1.0, 2.0, 4.0]])
print({"xarray", "matplotlib", "statsmodels", "skimage", "dask"} & set(sys.modules))
"""
    assert python(code).splitlines() == ["False", "set()"]


@pytest.mark.skipif(sys.platform == "win32", reason="relies on HOME")
def test_an_install_with_nowhere_to_cache_works(tmp_path):
    shutil.copytree(ROOT, tmp_path / "skhyper", ignore=shutil.ignore_patterns("__pycache__"))
    # A file where a folder is wanted stops every user, root too.
    for blocked in [*(tmp_path.glob("skhyper/*/__init__.py"))]:
        blocked.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "XDG"))}
    code = "import skhyper as sh; print(sh.SNV().fit_transform([[1., 3.]]), sh.__file__)"
    printed = python(code, cwd=tmp_path, env=environment | {"HOME": str(tmp_path / "home")})
    assert printed == f"[[-1.  1.]] {tmp_path / 'skhyper' / '__init__.py'}"


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna.distributions", None)
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[optuna\]"'):
        sh.search_space(sh.SavGol())
