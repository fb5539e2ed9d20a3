"""Each task as a function: `sparkprep.tasks.classify(df, "out", text_col="text", label_col="label")`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.recipes import RECIPES


def _function(recipe: type[Recipe]) -> Callable[..., Any]:
    def task(
        data: Any,
        output: Any = None,
        *,
        before: Any = (),
        after: Any = (),
        master: str | None = None,
        **options: Any,
    ) -> Any:
        from sparkprep.tasks.job import Task

        return Task(recipe, data, output, options, before, after).run(master)

    settings = recipe.settings().values()
    task.__name__ = task.__qualname__ = recipe.name
    task.__doc__ = (
        f"{inspect.getdoc(recipe)}\n\n`data` is a DataFrame, a dict of them by split, or a path. The result is the "
        "training split as a `Dataset`.\n\nbefore: Functions or stages of your own, which run first.\n"
        "after: The same, to run on the rows that curation leaves.\n"
        "master: Run on Spark, with this master or at sc://host:port, unless a session is running.\n"
        + "\n".join(f"{each.name}: {each.help}" for each in settings)
    )
    positional = list(inspect.signature(task).parameters.values())[:5]
    keywords = [
        inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default)
        for each in settings
    ]
    vars(task)["__signature__"] = inspect.Signature(positional + keywords)
    return task


if TYPE_CHECKING:
    from sparkprep.tasks._api import *  # noqa: F403
else:
    classify = _function(RECIPES["classify"])
    lm = _function(RECIPES["lm"])
    mlm = _function(RECIPES["mlm"])
    skipgram = _function(RECIPES["skipgram"])
    seq2seq = _function(RECIPES["seq2seq"])
    tag = _function(RECIPES["tag"])
    chat = _function(RECIPES["chat"])
    preference = _function(RECIPES["preference"])
    retrieval = _function(RECIPES["retrieval"])
    curate = _function(RECIPES["curate"])
