"""The command line: the group of commands, and how their errors reach the user."""

from __future__ import annotations

import io
import os
import shutil
import sys
from typing import Any

import click

from sparkprep import __version__
from sparkprep.cli import datasets
from sparkprep.cli.interrupts import Interrupted
from sparkprep.cli.tasks import task_command, tokenizer
from sparkprep.display import visible
from sparkprep.errors import ExecutorError, ParameterError, SparkPrepError
from sparkprep.redaction import scrubbed
from sparkprep.tasks.recipes import RECIPES


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Refuses an option that is given twice. Click alone would keep the last value."""
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            own = click.Context(command, ctx, resilient_parsing=True)  # Other faults are reported later.
            *_, given = command.make_parser(own).parse_args(list(rest))
            if twice := [param for param in given if given.count(param) > 1 and not param.multiple]:
                names = " or ".join([*twice[0].opts, *twice[0].secondary_opts])
                raise ParameterError(f"{names} is given more than once. Give it one value.")
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A log in cp1252 cannot hold every user's text.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, Interrupted) as stop:
            click.echo("sparkprep: interrupted.", err=True)
            raise SystemExit(getattr(stop, "code", 130)) from None
        except Exception as error:
            from_spark = type(error).__module__.startswith(("pyspark", "py4j", "grpc"))
            from_spark |= isinstance(error, ConnectionRefusedError | ConnectionResetError)  # Its JVM died.
            if os.environ.get("SPARKPREP_DEBUG") or not (
                from_spark or isinstance(error, SparkPrepError | ExecutorError)
            ):
                raise
            message = str(error)
            if from_spark:
                from sparkprep.executors.failures import cause

                message = f"Spark failed: {cause(error)}. Set SPARKPREP_DEBUG=1 for the traceback."
            click.echo(f"sparkprep: {visible(scrubbed(message))}", err=True)
            ctx.exit(2 if isinstance(error, SparkPrepError) else 1)


main = _Group(
    "sparkprep",
    commands=[
        *map(task_command, RECIPES.values()),
        tokenizer,
        datasets.export,
        datasets.inspect,
        datasets.verify,
        datasets.report,
        datasets.bundle,
    ],
    help="Turn raw text into training samples, on this machine or on Apache Spark. "
    "Each task's --help lists its options.",
    epilog="\b\nExamples:\n" + "\n".join(f"  {recipe.example}" for recipe in RECIPES.values()),
    context_settings={
        "help_option_names": ["-h", "--help"],
        "terminal_width": min(shutil.get_terminal_size((110, 0)).columns, 120),
    },
)
click.version_option(__version__, prog_name="sparkprep")(main)


def run_task(name: str) -> None:
    """Run the task `name` with the arguments in `sys.argv`. Call it from a script for spark-submit."""
    main([name, *sys.argv[1:]], prog_name="sparkprep")
