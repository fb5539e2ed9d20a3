"""Which executor a job runs on: Spark if the user chose it or the job needs it, and otherwise this machine."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sparkprep.corpus.protocol import needs_spark
from sparkprep.errors import NoJavaError, ParameterError
from sparkprep.executors.base import Executor
from sparkprep.executors.local import LocalExecutor, ShowTasks
from sparkprep.executors.session import is_running, session
from sparkprep.executors.spark import SparkExecutor
from sparkprep.jvm.process import is_configured
from sparkprep.reading.opening import listed
from sparkprep.reading.request import Request
from sparkprep.tasks.inputs import is_path
from sparkprep.tasks.recipe import Recipe

log = logging.getLogger("sparkprep")


@dataclass(frozen=True)
class Launcher:
    """Gives a job its executor. A command replaces `start` and `show`, to draw a progress bar."""

    master: str | None = None
    start: Callable[[str | None], Any] = session
    show: ShowTasks | None = None

    def launch(
        self, recipe: Recipe, data: Any, before: Sequence[Any] = (), cores: int | None = None
    ) -> tuple[Executor, Any]:
        """The executor, and `data` with the files that were listed to choose it. Work is cut up for `cores`."""
        inputs = [*_leaves(data), *_leaves(recipe.other_inputs())]
        if frames := [each for each in inputs if hasattr(each, "mapInArrow")]:
            return SparkExecutor(frames[0].sparkSession, cores), data
        if not recipe.preview and (self.master or is_running() or is_configured()):
            return SparkExecutor(self.start(self.master), cores), data
        data, need = _need_of_spark(recipe, data, before)
        if not need:
            return LocalExecutor(cores, self.show), data
        try:
            return SparkExecutor(self.start(self.master), cores), data
        except NoJavaError as error:
            raise ParameterError(f"This job runs on Spark, because {need}. {error}") from None


def _need_of_spark(recipe: Recipe, data: Any, before: Sequence[Any]) -> tuple[Any, str | None]:
    if recipe.where:
        return data, "--where is Spark SQL"
    if recipe.io == "spark":
        return data, "it has --io spark"
    if stage := next(filter(needs_spark, before), None):
        return data, f"only Spark can run the stage {type(stage).__name__}"
    others = [recipe.request(each) for each in _leaves([data, recipe.other_inputs()]) if is_path(each)]
    others = [request for request in others if request.paths[0] not in recipe.decontaminate]
    others += [Request.of(path, None, "utf-8", "error", "arrow", None) for path in recipe.decontaminate]
    if is_path(data):
        own = recipe.request(data)
        others = [request for request in others if request.paths[0] not in own.paths]
        paths, need = listed(own)
        data = paths if paths[1:] else paths[0]
        if need:
            return data, need
    return data, next(filter(None, (listed(request)[1] for request in others)), None)


def _leaves(given: Any) -> Iterator[Any]:
    if isinstance(given, Mapping | list | tuple):
        for each in given.values() if isinstance(given, Mapping) else given:
            yield from _leaves(each)
    elif given is not None:
        yield given
