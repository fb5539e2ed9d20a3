"""A command for each recipe, made from its options."""

from __future__ import annotations

import inspect
import logging
import time
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from sparkprep.cli.interrupts import interruptible
from sparkprep.tasks.options import GROUPS, RUN, Setting
from sparkprep.tasks.recipe import Recipe

_SMALL_BYTES = 32 << 20
_VALUES = "sparkprep.values"


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for param in self.params:
            if param.secondary_opts:  # Of --header and --no-header, click keeps only the last.
                _last(
                    ctx, param, tuple(a in param.opts for a in args if a in param.opts + param.secondary_opts)
                )
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group in GROUPS:
            options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
            own = [param for param in options if getattr(param, "group", RUN) == group]
            with formatter.section(group):
                formatter.write_dl([record for param in own if (record := param.get_help_record(ctx))], 34)


def task_command(recipe: type[Recipe]) -> click.Command:
    def callback(input: str, output: str | tuple[str, ...] | None = None, **options: Any) -> None:
        source = click.get_current_context().get_parameter_source
        given = {name: value for name, value in options.items() if source(name) != ParameterSource.DEFAULT}
        _run(recipe, (input, *([output] if isinstance(output, str) else output or ())), given)

    params = [
        click.Argument(["input"], metavar="INPUT..."),
        click.Argument(["output"], nargs=-1, metavar="OUTPUT"),  # With the other INPUTs before it.
        *(_option(each, each.name in recipe.unlisted) for each in recipe.settings().values()),
        click.Option(
            ["--config"],
            metavar="FILE",
            multiple=True,
            callback=_last,
            help="Read options from a TOML or JSON file. Or name a dataset, to reuse the options that made it.",
        ),
        click.Option(
            ["--master"],
            metavar="URL",
            multiple=True,
            callback=_last,
            help="Where to run: a Spark master URL, sc://host:port for Spark Connect, or sail to run without "
            "Java. By default, Spark runs on all local cores.",
        ),
    ]
    about = (
        "INPUT is one or more files, folders or globs, or one table, as table:db.name. "
        "OUTPUT is the folder to write the dataset to."
    )
    description = inspect.getdoc(recipe) or ""
    text = f"{description}\n\n{about}\n\n\b\nExample:\n  {recipe.example}"
    return _Command(
        recipe.name, params=params, callback=callback, help=text, short_help=description.partition("\n")[0]
    )


def _option(setting: Setting, hidden: bool = False) -> click.Option:
    kinds, default = setting.rule.kinds, setting.default
    if bool in kinds:
        option = click.Option(
            [f"{setting.flag}/--no-{setting.flag[2:]}" if default else setting.flag],
            is_flag=True,
            default=default,
            help=setting.help,
        )
    else:
        number = "N" if int in kinds else "X"
        option = click.Option(
            [setting.flag],
            type=_number if int in kinds or float in kinds else str,
            metavar=setting.value or "|".join(setting.rule.one_of) or number,
            multiple=True,
            callback=None if setting.repeats else _last,
            help=setting.help + (f" [default: {default}]" if default not in (None, (), "") else ""),
        )
    option.hidden = hidden
    option.group = setting.group  # type: ignore[attr-defined]
    return option


def _last(ctx: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """The value that counts, of an option that takes one. The others are kept for a warning."""
    if not values:
        return None
    ctx.meta.setdefault(_VALUES, {})[option.name] = values
    return values[-1]


def _number(text: str) -> Any:
    """What is no number stays text, for the option's own rule to accept or refuse."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _is_small(*inputs: str) -> bool:
    with suppress(OSError):  # A URL, a glob or a table may be of any size.
        files = (
            file for path in map(Path, inputs) for file in (path.rglob("*") if path.is_dir() else [path])
        )
        return all(size < _SMALL_BYTES for size in accumulate(file.stat().st_size for file in files))
    return False


def _run(recipe: type[Recipe], paths: tuple[str, ...], given: dict[str, Any]) -> None:
    started = time.monotonic()
    from sparkprep import report
    from sparkprep.cli.arguments import inputs_and_output, overruled
    from sparkprep.cli.config import read_config
    from sparkprep.cli.progress import showing_progress
    from sparkprep.spark.session.start import session
    from sparkprep.tasks.job import Preview, Task

    values = click.get_current_context().meta.get(_VALUES, {})
    master, config = given.pop("master", None), given.pop("config", None)
    options = read_config(config, recipe, given) if config else given
    inputs, output = inputs_and_output(paths, bool(options.get("preview")))
    warnings = overruled(values, given.get("option", ()))
    # Most mistakes show before Spark starts.
    task = Task(recipe, inputs if inputs[1:] else inputs[0], output, options, warnings=warnings)
    with interruptible() as listen, showing_progress() as watch:

        def start() -> Any:
            logging.getLogger("sparkprep").info("Starting Sail" if master == "sail" else "Starting Spark")
            brief = task.root is None or _is_small(*inputs)
            watch(spark := listen(session(master, tables=inputs[0].startswith("table:"), brief=brief)))
            return spark

        result = task.run(start)
    if isinstance(result, Preview):
        click.echo(result)
    else:
        click.echo(report.summary(result.manifest, output, time.monotonic() - started))
