"""A command for each recipe, made from its options."""

from __future__ import annotations

import inspect
import time
from typing import Any

import click

from sparkprep.cli.options import MASTER_HELP, click_option, given_options
from sparkprep.display import visible
from sparkprep.tasks.options import GROUPS, RUN
from sparkprep.tasks.recipe import Recipe


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group in GROUPS:
            options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
            own = [param for param in options if getattr(param, "group", RUN) == group]
            with formatter.section(group):
                formatter.write_dl([record for param in own if (record := param.get_help_record(ctx))], 34)


def task_command(recipe: type[Recipe]) -> click.Command:
    def callback(paths: tuple[str, ...], **options: Any) -> None:
        _run(recipe, paths, given_options(options))

    params = [
        click.Argument(["paths"], nargs=-1, required=True, metavar="INPUT... OUTPUT"),
        *map(click_option, recipe.settings().values()),
        click.Option(
            ["--config"],
            metavar="FILE",
            help="Read options from a TOML or JSON file. Or name a dataset, to reuse the options that made it.",
        ),
        click.Option(["--master"], metavar="URL", help=MASTER_HELP),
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


def _run(recipe: type[Recipe], paths: tuple[str, ...], given: dict[str, Any]) -> None:
    started = time.monotonic()
    from sparkprep import report
    from sparkprep.cli.arguments import inputs_and_output
    from sparkprep.cli.config import read_config
    from sparkprep.cli.running import running
    from sparkprep.tasks import job
    from sparkprep.tasks.assignment import Assignment

    master, config = given.pop("master", None), given.pop("config", None)
    options = read_config(config, recipe, given) if config else given
    inputs, output = inputs_and_output(paths, bool(options.get("preview")))
    task = Assignment(recipe, inputs if inputs[1:] else inputs[0], output, options)
    with running(master, inputs, brief=task.root is None) as launcher:
        result = job.write(task, launcher) if task.root else job.preview(task, launcher)
    if isinstance(result, job.Preview):
        click.echo(result)
    else:
        # A run with remarks did not write all that the dataset holds, so its time would mislead.
        seconds = None if result.remarks else time.monotonic() - started
        remarks = [visible(each.message) for each in result.remarks]
        click.echo("\n".join([*remarks, report.summary(result.dataset.manifest, output, seconds)]))
