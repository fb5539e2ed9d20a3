"""The text of api.md, from the source's signatures and docstrings. `python docs/reference.py` writes it.

The source is parsed, so the page needs neither PyTorch nor Keras. A method is listed if it has a docstring.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import sparkprep
from sparkprep.tasks.recipes import RECIPES

ROOT = Path(sparkprep.__file__).parent.parent
OPENING = """\
<!-- Written by docs/reference.py. Change the code, and run that. -->
# Python API

This page lists the public functions and classes. [Options and stages](reference.md) lists the tasks' options and \
the `pyspark.ml` stages.
"""
# An export of `sparkprep` is listed under the first of these titles that names the start of its module.
SECTIONS = {
    "Reading and writing on Spark": ("reading", "corpus.fit", "corpus.writer", "spark.saved"),
    "Loading a dataset": ("loader", "accounting", "dataset", "collate"),
    "Serving": ("serving",),
    "Vocabularies, vectors and tokenizers": (
        "assets",
        "formats",
        "tokenizers",
        "tasks",
        "kernels.similarity",
    ),
    "Errors": ("errors",),
    "Writing a stage": ("",),
}
# Public names that `sparkprep` does not export itself: the name to import, and the module that defines it.
OTHERS = {
    "Tasks": {"sparkprep.tasks.job.Preview": "tasks.job", "sparkprep.cli.run_task": "cli"},
    "Loading a dataset": {
        "sparkprep.loader.Batches": "loader.batches",
        "sparkprep.loader.verify": "loader.verification",
        "sparkprep.loader.torch.TorchBatches": "loader.torch",
        "sparkprep.loader.torch.TorchLoader": "loader.torch",
        "sparkprep.loader.torch.TrainerRows": "loader.torch",
        "sparkprep.loader.torch.RetrievalCollator": "loader.torch",
        "sparkprep.loader.torch.keeps_documents_apart": "loader.torch",
        "sparkprep.loader.torch.to_tensors": "collate.model_inputs",
        "sparkprep.loader.keras.KerasBatches": "loader.keras",
    },
    "Serving": {
        "sparkprep.serving.LocalPipeline": "serving.pipeline",
        "sparkprep.serving.Samples": "serving.pipeline",
    },
    "Writing a stage": {"sparkprep.testing.check_stage": "testing"},
}


def page() -> str:
    sections: dict[str, dict[str, str]] = {title: {} for title in ["Tasks", *SECTIONS]}
    for name, module in sparkprep._MODULE_OF.items():
        if not module.startswith("spark.stages.") or module == "spark.stages.base":
            title = next(title for title, starts in SECTIONS.items() if module.startswith(starts))
            sections[title][f"sparkprep.{name}"] = getattr(sparkprep, name).__module__.partition(".")[2]
    parts = [OPENING]
    for title, names in sections.items():
        parts += [f"## {title}\n", *(_tasks() if title == "Tasks" else ())]
        for name, module in (names | OTHERS.get(title, {})).items():
            parts += _entry(name, module)
    return "\n".join(parts)


def prose(text: str) -> str:
    """A docstring as Markdown. Examples and aligned lists keep their layout."""
    blocks = []
    for paragraph in re.split(r"\n\s*\n", text):
        words, prompt, example = paragraph.partition(">>> ")
        if re.search(r"^  |^\w+  ", words, re.M):
            blocks.append(f"```text\n{words.rstrip()}\n```")
        elif words:
            parts = words.rstrip().split(
                "`"
            )  # Markdown would take <PAD> for a tag, unless it is in backquotes.
            parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
            blocks.append("`".join(parts))
        if prompt:
            blocks.append(f"```pycon\n{prompt}{example}\n```")
    return "\n\n".join(blocks)


def _tasks() -> Iterator[str]:
    yield (
        "Each task is a function of this form. `data` is a DataFrame, a path, a list of paths, or a dict of those "
        "by split. `before` and `after` take [steps of your own](own-steps.md). The result is the training "
        "split, as a `Dataset`, or with `preview=True` a `Preview`.\n"
    )
    yield "```py\nsparkprep.tasks.TASK(data, output=None, *, before=(), after=(), master=None, **options)\n```\n"
    for name, recipe in RECIPES.items():
        yield f"### `sparkprep.tasks.{name}`\n\n{prose(inspect.getdoc(recipe) or '')}\n"


def _entry(name: str, module: str) -> Iterator[str]:
    path = ROOT.joinpath("sparkprep", *module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
    short = name.rpartition(".")[2]
    defined = {getattr(each, "name", None): each for each in ast.parse(source).body}
    if (
        short not in defined
    ):  # A reader is made from its `_source` twin, and returns that source as a DataFrame.
        source = source.replace(f"def {short}_source(", f"def {short}(").replace(
            "-> RowSource:", "-> DataFrame:"
        )
        defined = {getattr(each, "name", None): each for each in ast.parse(source).body}
    node = defined[short]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node), f"Document {name}."
    yield f"### `{name}`\n\n```py\n{_signature(node, source)}\n```\n\n{prose(ast.get_docstring(node) or '')}\n"
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and member.name[0] != "_" and ast.get_docstring(member):
                yield f"#### `{short}.{member.name}`\n\n```py\n{_signature(member, source)}\n```\n"
                yield f"{prose(ast.get_docstring(member) or '')}\n"


def _signature(node: ast.FunctionDef | ast.ClassDef, source: str) -> str:
    """The source's own lines: a function's head, or a class's head with its fields and its constructor's head."""
    lines = source.splitlines()
    first = min(each.lineno for each in [node, *node.decorator_list])
    shown = lines[first - 1 : node.body[0].lineno - 1]
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
            shown += lines[member.lineno - 1 : member.end_lineno]
        elif isinstance(member, ast.FunctionDef) and member.name == "__init__":
            shown += [f"    {line}" for line in _signature(member, source).splitlines()]
    head = [line[node.col_offset :].partition("  # type:")[0] for line in shown]
    while head[-1].strip().startswith("#") or not head[-1].strip():
        head.pop()
    return "\n".join(head).removesuffix(":")
