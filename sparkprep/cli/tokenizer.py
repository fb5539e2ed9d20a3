"""The command that trains a tokenizer."""

from __future__ import annotations

import logging
from typing import Any

import click
from click.core import ParameterSource

from sparkprep.cli.interrupts import interruptible
from sparkprep.cli.tasks import _is_small, _option
from sparkprep.errors import ParameterError
from sparkprep.options import REQUIRED
from sparkprep.tasks.tokenizer_training.options import reading_settings, training_settings


@click.command(
    epilog="Example: sparkprep tokenizer corpus/ my-tokenizer --vocab-size 32000",
    params=[
        _option(each._replace(default=None) if each.default is REQUIRED else each)
        for each in (training_settings() | reading_settings()).values()
    ],
)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option(
    "--master",
    metavar="URL",
    help="Where to run: a Spark master URL, sc://host:port, or sail to run without Java.",
)
def tokenizer(inputs: tuple[str, ...], output: str, master: str | None, **options: Any) -> None:
    """Train a subword tokenizer on a sample of a corpus.

    INPUT is one or more files, folders, globs or datasets written by curate, or one table, as table:db.name.
    OUTPUT is the folder to write the tokenizer to. Pass it to a task's --tokenizer, or load it with transformers.
    """
    source = click.get_current_context().get_parameter_source
    given = {name: value for name, value in options.items() if source(name) != ParameterSource.DEFAULT}
    if "vocab_size" not in given:
        raise ParameterError("There is no --vocab-size. Give the number of tokens, such as 32000.")
    from sparkprep.cli.progress import showing_progress
    from sparkprep.spark.session.start import session
    from sparkprep.tasks.tokenizer_training.job import TokenizerJob

    job = TokenizerJob(list(inputs) if inputs[1:] else inputs[0], output, given)
    with interruptible() as listen, showing_progress() as watch:

        def start() -> Any:
            logging.getLogger("sparkprep").info("Starting Sail" if master == "sail" else "Starting Spark")
            tables = inputs[0].startswith("table:")
            watch(spark := listen(session(master, tables=tables, brief=_is_small(*inputs))))
            return spark

        trained = job.run(start)
    click.echo(trained)
