"""Which folder of the package may import which."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "unida_d2"
IO, FORMATS, BUILTIN, LOADING = "data.io", "data.formats", "data.builtin", "data.loading"
DATA = {"data", IO, FORMATS, BUILTIN}
# Besides these, every folder may import utils, and every folder but utils may import structures.
ALLOWED = {
    "utils": set(),
    "structures": set(),
    "config": set(),
    "hmc": set(),
    "continual": set(),
    IO: set(),
    FORMATS: {IO},
    BUILTIN: {IO, FORMATS},
    "data": DATA,
    "data.check": DATA,
    LOADING: DATA,
    "modeling": {"continual", "data"},
    "methods": {"modeling", "continual", "hmc", LOADING},
    "evaluation": DATA,
    "checkpoint": {"config", "modeling", "continual"},
    "inference": {"checkpoint", "modeling", "continual", LOADING, *DATA},
    "estimation": {"inference", "evaluation", "methods", "checkpoint", "config", "modeling"}
    | {"continual", LOADING, *DATA},
    "export": {"inference", "config", "modeling", "continual"},
    "report": {"evaluation"},
}
ALLOWED["engine"] = set(ALLOWED) - {"export"}
ALLOWED["cli"] = set(ALLOWED)
WITHOUT = {"hmc": "detectron2", "structures": "detectron2", "report": "torch"}


def folder_of(module):
    fitting = (name for name in ALLOWED if f"{module}.".startswith(f"unida_d2.{name}."))
    return max(fitting, key=len, default=None)


def imports(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def files_in(folder):
    paths = PACKAGE.glob("*/**/*.py")
    return [
        p
        for p in paths
        if folder_of(".".join(p.parent.relative_to(PACKAGE.parent).parts)) == folder
    ]


def test_every_folder_is_in_the_table():
    assert not files_in(None)


@pytest.mark.parametrize("folder", ALLOWED)
def test_imports_follow_the_table(folder):
    allowed = {folder, "utils", None, *ALLOWED[folder], *["structures"] * (folder != "utils")}
    found = [(path.name, name) for path in files_in(folder) for name in imports(path)]
    assert found
    assert not [pair for pair in found if folder_of(pair[1]) not in allowed]
    assert not [pair for pair in found if pair[1].partition(".")[0] == WITHOUT.get(folder)]
