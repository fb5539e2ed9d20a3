"""Imports run one way, and only the upper layers reach pyspark."""

import ast
from pathlib import Path

import pytest

import sparkprep

PACKAGE = Path(sparkprep.__file__).parent
LAYERS = [
    "errors",
    "display options storage",
    "columnar assets tokenizers kernels accounting engine collate formats dataset",
    "loader serving report spark",
    "tasks testing",
    "cli",
    "__main__",
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer.split()}


def imported(folder):
    for file in [*PACKAGE.glob(f"{folder}.py"), *PACKAGE.glob(f"{folder}/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.name, (start + alias.name).split(".")) for alias in node.names)


def test_every_part_has_a_layer():
    parts = {path.stem for path in PACKAGE.iterdir()} - {"__init__", "__pycache__", "py"}
    assert parts == set(HEIGHT)


@pytest.mark.parametrize("part", HEIGHT)
def test_imports_point_down(part):
    for file, (package, *inner) in imported(part):
        if package == "sparkprep" and inner:
            other = sparkprep._MODULE_OF.get(inner[0], inner[0]).partition(".")[0]
            assert other == part or HEIGHT.get(other, -1) < HEIGHT[part], (file, inner)
        assert package != "pyspark" or part in ("spark", "tasks", "testing", "cli"), file
