"""Run a command's job, with a progress bar, Ctrl-C, and a session that starts on demand."""

from __future__ import annotations

import json
import logging
import os
import runpy
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, redirect_stdout, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from pyspark.sql.utils import is_remote
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from sparkprep import report
from sparkprep.cli.interrupts import interruptible
from sparkprep.dataset.commit import REPORT, check_output, output_location
from sparkprep.dataset.manifest import MANIFEST
from sparkprep.display import visible
from sparkprep.errors import ParameterError, SparkPrepError, shorten
from sparkprep.executors.session import session
from sparkprep.formats.files.listing import list_path
from sparkprep.formats.files.selection import format_of
from sparkprep.options import flag
from sparkprep.redaction import PAIRS, is_masked
from sparkprep.report.as_json import described
from sparkprep.storage import Location
from sparkprep.tasks import job
from sparkprep.tasks.assignment import Assignment
from sparkprep.tasks.choice import Launcher
from sparkprep.tasks.recipe import Recipe

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

log = logging.getLogger("sparkprep")
_SMALL_BYTES = 32 << 20


def run_recipe(
    recipe: type[Recipe], paths: tuple[str, ...], given: dict[str, Any], started: float, as_json: bool
) -> str:
    """Run a task's command, and give what it prints."""
    with _without_stdout() if as_json else nullcontext():
        master, config = given.pop("master", None), given.pop("config", None)
        before, after = ([*map(own_step, given.pop(name, ()))] for name in ("before", "after"))
        options = read_config(config, recipe, given) if config else given
        inputs, output = inputs_and_output(paths, bool(options.get("preview")))
        task = Assignment(recipe, inputs if inputs[1:] else inputs[0], output, options, before, after)
        with running(master, inputs, brief=task.root is None) as launcher:
            result = job.write(task, launcher) if task.root else job.preview(task, launcher)
    if isinstance(result, job.Preview):
        facts = {"status": "previewed"} | described(result.manifest, result.manifest)
        return json.dumps(facts) if as_json else str(result)
    dataset, rows, remarks = result
    if as_json:
        facts = {
            "status": "written" if rows else "unchanged",
            "report": str(Location.of(str(output)) / REPORT),
        }
        return json.dumps(
            facts | described(dataset.manifest, rows, [r for r in remarks if r.code != "new_rows"])
        )
    # A run with remarks did not write all that the dataset holds, so its time would mislead.
    seconds = None if remarks else time.monotonic() - started
    return "\n".join(
        [*(visible(each.message) for each in remarks), report.summary(dataset.manifest, output, seconds)]
    )


@contextmanager
def _without_stdout() -> Iterator[None]:
    """Send to standard error what the user's functions, a library or a child process prints."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


@contextmanager
def running(master: str | None, inputs: Sequence[str], brief: bool = False) -> Iterator[Launcher]:
    """`brief` says that the job is short whatever the input's size."""
    with interruptible() as listen, closing(ProgressBar()) as bar:

        def start(master: str | None) -> Any:
            log.info("Starting Spark")
            tables = inputs[0].startswith("table:")
            spark = listen(session(master, tables=tables, brief=brief or _is_small(inputs)))
            bar.watch(spark)
            return spark

        yield Launcher(master, start, bar.show)


def _is_small(inputs: Sequence[str]) -> bool:
    with suppress(OSError):  # A URL, a glob or a table may be of any size.
        files = (
            file for path in map(Path, inputs) for file in (path.rglob("*") if path.is_dir() else [path])
        )
        return all(size < _SMALL_BYTES for size in accumulate(file.stat().st_size for file in files))
    return False


class ProgressBar(logging.Handler):
    """Shows the latest message of the job's log: as a bar in a terminal, and otherwise as a line for each phase."""

    def __init__(self) -> None:
        super().__init__()
        self._console, self._done = Console(stderr=True), threading.Event()
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[tasks]}")
        self._progress = Progress(*columns, TimeElapsedColumn(), console=self._console, transient=True)
        self._task = self._progress.add_task("", total=None, tasks="")
        log.addHandler(self)
        log.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self._progress.update(self._task, description=record.getMessage())
        if not self._progress.live.is_started:
            self._console.print(f"{record.getMessage()}...", markup=False, highlight=False)

    def show(self, ended: int, total: int) -> None:
        if self._console.is_terminal:
            self._progress.start()  # No earlier, because standard error is redirected while a JVM starts.
        self._progress.update(
            self._task, completed=ended, total=total + 0.01, tasks=f"{ended:,} of {total:,} tasks"
        )

    def watch(self, spark: Any) -> None:
        if self._console.is_terminal:
            self._progress.start()
            if not is_remote():  # Spark Connect has no tracker.
                threading.Thread(
                    target=self._follow, args=[spark.sparkContext.statusTracker()], daemon=True
                ).start()

    def _follow(self, tracker: Any) -> None:
        with suppress(Exception):  # The JVM may go away first, and the job's own error says why.
            while not self._done.wait(0.25):
                stages = [s for s in map(tracker.getStageInfo, tracker.getActiveStageIds()) if s]
                if stages and not self._done.is_set():
                    self.show(sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages))

    def close(self) -> None:
        log.removeHandler(self)
        self._done.set()
        if self._progress.live.is_started:
            self._progress.stop()
        super().close()


# What the command line means: which paths are inputs, which is the output, and the options of --config


_OWN = "own_steps"  # No module has this name, so what the file defines is pickled whole.


def inputs_and_output(paths: Sequence[str], preview: bool) -> tuple[list[str], str | None]:
    """The last of several paths is the output, unless it could only be an input."""
    *inputs, last = paths
    if not inputs:
        return [last], None
    if not (_is_input(last) or (inputs[1:] and format_of(last))):
        return inputs, last
    if not preview:
        raise ParameterError(
            f"There is no OUTPUT: {last} looks like an input, and is not a dataset. Name a new folder "
            "after the inputs, or pass --preview."
        )
    return list(paths), None


def _is_input(path: str) -> bool:
    if path.startswith("table:"):
        return True
    try:
        listing = list_path(path)
    except SparkPrepError:
        return False
    try:
        check_output(output_location(path), overwrite=True)
    except SparkPrepError:
        return bool(listing.files)
    return not listing.is_folder


def own_step(given: str) -> Any:
    """The function, object or stage that FILE.py:NAME names."""
    file, _, name = given.rpartition(":")
    if not os.path.isfile(file):
        raise ParameterError(
            f"{shorten(given)} is not FILE.py:NAME, for a file that exists and a function in it."
        )
    sys.path.append(os.path.dirname(os.path.abspath(file)))
    names = runpy.run_path(file, run_name=_OWN)
    if name not in names:
        known = [key for key, value in names.items() if getattr(value, "__module__", None) == _OWN]
        raise ParameterError(f"{file} has no {shorten(name)}. It defines: {', '.join(known)}.")
    return names[name]


def read_config(path: str, recipe: type[Recipe], given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, overridden by those `given` on the command line. A masked secret is an error."""
    saved = _options(path, recipe)
    options = saved | dict(given)
    if PAIRS in given and isinstance(saved.get(PAIRS), list) and is_masked(saved[PAIRS]):
        # Giving the password again must not lose the URL beside it.
        pairs = {str(pair).partition("=")[0]: pair for pair in (*saved[PAIRS], *given[PAIRS])}
        options[PAIRS] = list(pairs.values())
    for name, value in options.items():
        again = given.get(name, ())
        for each in value if isinstance(value, list) else [value]:
            if value is not again and each not in again and is_masked(each):
                raise ParameterError(
                    f"--config {path} has a masked value, {shorten(each)}. "
                    f"Give {flag(name)} again on the command line, with the real value."
                )
    return options


def _options(path: str, recipe: type[Recipe]) -> dict[str, Any]:
    """The options in a TOML or JSON file, or in a dataset's manifest. Names may be spelled with - or _."""
    file = Location.of(path)
    file = file if file.info().is_file or not file.exists() else file / MANIFEST
    try:
        text = file.read().to_pybytes().decode("utf-8-sig")
        options = json.loads(text) if file.path.lower().endswith(".json") else tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise ParameterError(f"--config {file} cannot be read as TOML or JSON ({error}).") from None
    if not isinstance(options, dict):
        raise ParameterError(f"--config {file} must hold a table of options, such as length = 64.")
    if "splits" in options and "versions" in options:
        if options.get("task") != recipe.name:
            raise ParameterError(
                f"--config {path} is not a dataset of {recipe.name}. Name the task that made it."
            )
        facts = options.get("findings", {})
        if facts.get("own_stages") or facts.get("before"):
            raise ParameterError(
                f"--config {path} was made with stages of its own, which options cannot repeat. Pass --pipeline "
                f"{path} to reuse its fitted stages, or call the task from Python with before=."
            )
        reused = set(recipe.settings()) - {"overwrite", "resume", "append"}
        options = {name: value for name, value in options["options"].items() if name in reused}
    return {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
