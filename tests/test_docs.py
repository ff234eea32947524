"""The manual's examples run, its links resolve, and what it says about the code is true."""

import ast
import re
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in re.findall(r"^```python\n(.*?)^```", read(page), re.S | re.M):
        exec(compile(block, page.name, "exec"), namespace)
    plt.close("all")
    links = re.findall(r"\]\((?!http|#)([\w./-]+)[#)]", read(page))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in read(PAGES[0])] == []


def test_the_api_reference_is_current():
    assert runpy.run_path(ROOT / "docs" / "make_api.py")["reference"]() == read(ROOT / "docs" / "api.md")


def test_imports_point_down_the_documented_layers():
    table = read(ROOT / "docs" / "architecture.md").partition("## Layers")[2].partition("\n## ")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines() if line.startswith("| `")]
    depth = {name: place for place, names in enumerate(rows) for name in names}
    upward = []
    for path in (ROOT / "cvxreg").rglob("*.py"):
        own = path.relative_to(ROOT / "cvxreg").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(read(path))) if own != "__init__" else ():
            inside = isinstance(node, ast.ImportFrom) and node.module.startswith("cvxreg.")
            if inside and depth[node.module.split(".")[1]] < depth[own]:
                upward.append((path.name, node.module))
    assert upward == []
