"""Where backends are declared, who may know one by name, and what another package may rely on."""

import ast
import re
import sys
from pathlib import Path

import pytest

from ranklog._backends import installed
from ranklog_sidecar import backends

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).parents[3]
PLUGIN = ROOT / "tests/plugin"
FOLDERS = "store", "ingest", "export", "read", "serve", "cli", "model"
SHIPPED = {name: installed.get(name) for name in (*installed.AUTOMATIC, "mlflow", "tensorboard")}
A_NAME = re.compile("|".join([*SHIPPED, "w&b"]), re.IGNORECASE)


def code_of(path):
    """The file without its comments and docstrings."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".py":
        return re.sub(r"(?m)^\s*//.*", "", text)
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


@pytest.mark.parametrize("file", ["pyproject.toml", "client/pyproject.toml"])
def test_each_distribution_declares_the_backends_that_ship(file):
    declared = tomllib.loads((ROOT / file).read_text())["project"]["entry-points"]["ranklog.backends"]
    classes = {name: type(backend) for name, backend in SHIPPED.items()}
    assert declared == {name: f"{each.__module__}:{each.__name__}" for name, each in classes.items()}


@pytest.mark.parametrize("folder", ["client/ranklog/_contract", *(f"sidecar/ranklog_sidecar/{f}" for f in FOLDERS)])
def test_the_code_between_a_rank_and_a_backend_names_none(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".js", ".html", ".css")]
    assert files
    assert [(path.name, line) for path in files for line in code_of(path).splitlines() if A_NAME.search(line)] == []


def test_the_example_uses_only_public_names():
    public = {"ranklog.Backend", *(f"ranklog_sidecar.backends.{name}" for name in backends.__all__)}
    used = set()
    for node in (node for path in PLUGIN.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            used |= {prefix + alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute):
            used.add(ast.unparse(node))
    assert {name for name in used if name.startswith("ranklog")} - public == {"ranklog"}


def test_the_docs_show_the_tested_example_and_every_public_name():
    page = (ROOT / "docs/plugins.md").read_text()
    sources = [path.read_text() for path in sorted(PLUGIN.rglob("*.py"))]
    assert re.findall(r"(?s)```python\n(.*?)```", page) == sources
    assert re.search(r"(?s)```toml\n(.*?)```", page)[1] in (PLUGIN / "pyproject.toml").read_text()
    assert [name for name in backends.__all__ if not re.search(rf"`{name}\b", page)] == []
