"""The commands that run a job: one for each recipe, made from its options, and one to train a tokenizer."""

from __future__ import annotations

import inspect
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from sparkprep.display import visible
from sparkprep.errors import ParameterError
from sparkprep.options import REQUIRED, Setting
from sparkprep.tasks.options import GROUPS, RUN
from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.tokenizer_training.options import reading_settings, training_settings

_MASTER_HELP = (
    "Run on Spark, with this master URL or at sc://host:port for Spark Connect. By default, a job that does "
    "not need Spark runs on this machine's cores, without Java."
)


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group in GROUPS:
            options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
            own = [param for param in options if getattr(param, "group", RUN) == group]
            with formatter.section(group):
                formatter.write_dl([record for param in own if (record := param.get_help_record(ctx))], 34)


def task_command(recipe: type[Recipe]) -> click.Command:
    def callback(paths: tuple[str, ...], **options: Any) -> None:
        _run(recipe, paths, _given_options(options))

    params = [
        click.Argument(["paths"], nargs=-1, required=True, metavar="INPUT... OUTPUT"),
        *map(_click_option, recipe.settings().values()),
        *(
            click.Option(
                [f"--{name}"],
                metavar="FILE.py:NAME",
                multiple=True,
                help=f"Run your own function {name} curation. Can be repeated.",
            )
            for name in ("before", "after")
        ),
        click.Option(
            ["--config"],
            metavar="FILE",
            help="Read options from a TOML or JSON file. Or name a dataset, to reuse the options that made it.",
        ),
        click.Option(["--master"], metavar="URL", help=_MASTER_HELP),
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
    from sparkprep.cli.arguments import inputs_and_output, own_step, read_config
    from sparkprep.cli.running import running
    from sparkprep.tasks import job
    from sparkprep.tasks.assignment import Assignment

    master, config = given.pop("master", None), given.pop("config", None)
    before, after = ([*map(own_step, given.pop(name, ()))] for name in ("before", "after"))
    options = read_config(config, recipe, given) if config else given
    inputs, output = inputs_and_output(paths, bool(options.get("preview")))
    task = Assignment(recipe, inputs if inputs[1:] else inputs[0], output, options, before, after)
    with running(master, inputs, brief=task.root is None) as launcher:
        result = job.write(task, launcher) if task.root else job.preview(task, launcher)
    if isinstance(result, job.Preview):
        click.echo(result)
    else:
        # A run with remarks did not write all that the dataset holds, so its time would mislead.
        seconds = None if result.remarks else time.monotonic() - started
        remarks = [visible(each.message) for each in result.remarks]
        click.echo("\n".join([*remarks, report.summary(result.dataset.manifest, output, seconds)]))


def _click_option(setting: Setting) -> click.Option:
    kinds, default = setting.rule.kinds, setting.default
    if bool in kinds:
        option = click.Option(
            [f"{setting.flag}/--no-{setting.flag[2:]}" if default is not False else setting.flag],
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
            multiple=setting.repeats,
            help=setting.help + (f" [default: {default}]" if default not in (None, (), "") else ""),
        )
    option.group = setting.group  # type: ignore[attr-defined]
    return option


def _given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were on the command line, without those left at their defaults."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in options.items() if source(name) != ParameterSource.DEFAULT}


def _number(text: str) -> Any:
    """Text that is not a number, such as `auto`, is left for the option's own rule to accept or refuse."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


@click.command(
    epilog="Example: sparkprep tokenizer corpus/ my-tokenizer --vocab-size 32000",
    params=[
        _click_option(each._replace(default=None) if each.default is REQUIRED else each)
        for each in (training_settings() | reading_settings()).values()
    ],
)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option("--master", metavar="URL", help=_MASTER_HELP)
def tokenizer(inputs: tuple[str, ...], output: str, master: str | None, **options: Any) -> None:
    """Train a subword tokenizer on a sample of a corpus.

    INPUT is one or more files, folders, globs or datasets written by curate, or one table, as table:db.name.
    OUTPUT is the folder to write the tokenizer to. Pass it to a task's --tokenizer, or load it with transformers.
    """
    given = _given_options(options)
    if "vocab_size" not in given:
        raise ParameterError("There is no --vocab-size. Give the number of tokens, such as 32000.")
    from sparkprep.cli.running import running
    from sparkprep.tasks.tokenizer_training.job import TokenizerJob

    job = TokenizerJob(list(inputs) if inputs[1:] else inputs[0], output, given)
    with running(master, inputs) as launcher:
        trained = job.run(launcher)
    click.echo(trained)
