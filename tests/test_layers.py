"""Imports run one way, and only the upper layers reach pyspark."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sparkprep

PACKAGE = Path(sparkprep.__file__).parent
LAYERS = [
    "redaction",
    "errors",
    "choices display finding jvm options",
    "quality_rules storage",
    "columnar",
    "assets",
    "tokenizers",
    "kernels",
    "accounting",
    "engine",
    "collate",
    "formats",
    "dataset",
    "analysis",
    "executors",
    "loader serving report",
    "reading",
    "corpus",
    "spark",
    "tasks testing",
    "cli",
    "__main__",
]
ON_SPARK = {"jvm", "executors", "reading", "corpus", "spark", "tasks", "testing", "cli"}
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer.split()}
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imported(module):
    """Every module that this one imports: at its top, in a function, or only for its types."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def part_of(module):
    return module.split(".")[1]


def test_every_part_has_a_layer():
    assert {part_of(module) for module in MODULES if "." in module} <= set(HEIGHT)


@pytest.mark.parametrize("part", HEIGHT)
def test_imports_point_down(part):
    for module in (module for module in MODULES if "." in module and part_of(module) == part):
        for other in imported(module):
            if other.startswith("sparkprep."):
                assert part_of(other) == part or HEIGHT[part_of(other)] < HEIGHT[part], (module, other)
            assert not other.startswith("pyspark") or part in ON_SPARK or module.endswith("spark_frames"), (
                module
            )


def test_no_import_cycle():
    TopologicalSorter({module: set(imported(module)) for module in MODULES}).prepare()


def test_no_two_public_classes_share_a_name():
    trees = (ast.parse(file.read_text("utf-8")) for file in MODULES.values())
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
