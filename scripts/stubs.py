"""Write the types of the public names: `python scripts/stubs.py`. A test fails when they are out of date.

The stubs have no module of their own name, so they hide no source from mypy. A stage's stub extends the real
class with what that class makes when it is defined: keywords, parameters, getters and setters.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin

import sparkprep
from sparkprep.options import Rule, Setting
from sparkprep.spark.params import Parameters
from sparkprep.spark.stages.base import Stage
from sparkprep.tasks.options import COLUMNS
from sparkprep.tasks.recipes import RECIPES

PACKAGE = Path(__file__).resolve().parent.parent / "sparkprep"
NOTICE = "# Written by scripts/stubs.py. Change the code, and run that."
STAGES_OPENING = """\
# mypy: disable-error-code="override, assignment, misc"
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, overload

from pyspark.ml.param import Param
from pyspark.sql import DataFrame
from typing_extensions import Self, Unpack

from sparkprep.storage import PathLike
"""
TASKS_OPENING = """\
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, overload

from pyspark.ml import Estimator, Transformer
from pyspark.sql import DataFrame
from typing_extensions import Unpack

from sparkprep.loader import Dataset
from sparkprep.storage import PathLike
from sparkprep.tasks.job import Preview

_Input: TypeAlias = DataFrame | PathLike | Sequence[PathLike]
_Data: TypeAlias = _Input | Mapping[str, _Input]
"""
FIT = """\
    @overload
    def fit(self, dataset: DataFrame, params: Mapping[Param[Any], Any] | None = ...) -> {0}: ...
    @overload
    def fit(self, dataset: DataFrame, params: Sequence[Mapping[Param[Any], Any]]) -> list[{0}]: ..."""
TASK = """
@overload
def {0}(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], {1}) -> Preview: ...
@overload
def {0}(data: _Data, output: PathLike, *, preview: Literal[False] = ..., {1}) -> Dataset: ...
@overload
def {0}(data: _Data, output: PathLike | None = ..., *, preview: bool, {1}) -> Dataset | Preview: ...
"""


def stubs() -> dict[Path, str]:
    files = {PACKAGE / "_api.pyi": _package(), PACKAGE / "tasks" / "_api.pyi": _tasks()}
    return {path: "\n".join([NOTICE, *lines]).rstrip() + "\n" for path, lines in files.items()}


def _package() -> Iterator[str]:
    exported = {name: getattr(sparkprep, name) for name in sparkprep._MODULE_OF}
    stages = {name: each for name, each in exported.items() if _is_stage(each)}
    yield STAGES_OPENING
    yield from (f"import sparkprep.{name} as {name}" for name in sparkprep._SUBMODULES)
    for name, module in sparkprep._MODULE_OF.items():
        yield f"from sparkprep.{module} import {name} as {'_' * (name in stages)}{name}"
    yield "\n__all__ = ["
    yield from (f'    "{name}",' for name in [*exported, *sparkprep._SUBMODULES])
    yield "]\n"
    for name, stage in stages.items():
        yield from _stage(name, stage)


def _is_stage(value: Any) -> bool:
    """Whether it is ready for use, and so no base class."""
    ready = hasattr(value, "kernel") or hasattr(value, "model")
    return inspect.isclass(value) and issubclass(value, Parameters) and ready


def _stage(name: str, stage: type[Parameters]) -> Iterator[str]:
    options = stage.options()
    yield f"class _{name}Keywords(TypedDict, total=False):"
    yield from (f"    {key}: {_type(each.rule, 'Iterable')}" for key, each in options.items())
    for key, kind in stage.assets.items():
        yield f"    {key}: {kind.__name__}{' | PathLike' * (kind is sparkprep.PretrainedTokenizer)} | None"
    yield f"\nclass {name}(_{name}):"
    yield "    __getattr__: None"  # Every attribute is known, so a misspelt one is an error.
    for key, kind in stage.assets.items():
        yield f"    {key}: {kind.__name__}{'' if issubclass(stage, Stage) else ' | None'}"
    yield from (f"    {key}: Option[{_type(each.rule, 'list')}]" for key, each in options.items())
    function = "function: Any = ..., returnType: str | None = ..., " if hasattr(stage, "function") else ""
    yield f"    def __init__(self, {function}**values: Unpack[_{name}Keywords]) -> None: ..."
    yield f"    def setParams(self, **values: Unpack[_{name}Keywords]) -> Self: ..."
    yield "    @classmethod\n    def load(cls, path: str) -> Self: ..."
    for key, each in options.items():
        title = key[0].upper() + key[1:]
        yield f"    def get{title}(self) -> {_type(each.rule, 'list')}: ..."
        yield f"    def set{title}(self, value: {_type(each.rule, 'Iterable')}) -> Self: ..."
    if inspect.isclass(model := getattr(stage, "model", None)):
        yield FIT.format(model.__name__)
    yield ""


def _tasks() -> Iterator[str]:
    yield TASKS_OPENING
    yield f"__all__ = {list(RECIPES)}\n"
    for name, recipe in RECIPES.items():
        keywords = f"_{recipe.__name__}Keywords"
        yield f"class {keywords}(TypedDict, total=False):"
        for own in ("before", "after"):
            yield f"    {own}: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]"
        yield "    master: str | None"
        for each in recipe.settings().values():
            if each.name not in ("preview", "before"):
                yield f"    {each.name}: {_task_type(each)}"
        yield TASK.format(name, f"**options: Unpack[{keywords}]")


def _task_type(setting: Setting) -> str:
    """What `Options.checked` takes: also a column's position, a path object, and None for the default."""
    types = [_type(setting.rule, "Sequence").removesuffix(" | None")]
    if setting.group == COLUMNS or setting.name in ("split_by", "split_col", "split_time"):
        types = ["str | int", *["Sequence[str | int]"] * setting.repeats]
    elif setting.name == "option":
        types.append("Mapping[str, object]")
    elif setting.rule.type is Any:
        return "float | _Input | None" if "PATH" in (setting.value or "") else "Any"
    elif {"FILE", "PATH", "MODEL", "OLD"} & set((setting.value or "").split("|")):
        types.append("PathLike")
    return " | ".join([*types, "None"])


def _type(rule: Rule, container: str) -> str:
    def spelled(kind: Any) -> str:
        if get_origin(kind):
            return f"{container}[{spelled(get_args(kind)[0])}]"
        if kind is str and rule.one_of:
            return f"Literal{list(rule.one_of)}"
        return "None" if kind is NoneType else kind.__name__ if kind in (bool, int, float, str) else "Any"

    return " | ".join(map(spelled, rule.kinds))


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
