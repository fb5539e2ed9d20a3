"""The command that trains a tokenizer."""

from __future__ import annotations

from typing import Any

import click

from sparkprep.cli.options import MASTER_HELP, click_option, given_options
from sparkprep.errors import ParameterError
from sparkprep.options import REQUIRED
from sparkprep.tasks.tokenizer_training.options import reading_settings, training_settings


@click.command(
    epilog="Example: sparkprep tokenizer corpus/ my-tokenizer --vocab-size 32000",
    params=[
        click_option(each._replace(default=None) if each.default is REQUIRED else each)
        for each in (training_settings() | reading_settings()).values()
    ],
)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option("--master", metavar="URL", help=MASTER_HELP)
def tokenizer(inputs: tuple[str, ...], output: str, master: str | None, **options: Any) -> None:
    """Train a subword tokenizer on a sample of a corpus.

    INPUT is one or more files, folders, globs or datasets written by curate, or one table, as table:db.name.
    OUTPUT is the folder to write the tokenizer to. Pass it to a task's --tokenizer, or load it with transformers.
    """
    given = given_options(options)
    if "vocab_size" not in given:
        raise ParameterError("There is no --vocab-size. Give the number of tokens, such as 32000.")
    from sparkprep.cli.running import running
    from sparkprep.tasks.tokenizer_training.job import TokenizerJob

    job = TokenizerJob(list(inputs) if inputs[1:] else inputs[0], output, given)
    with running(master, inputs) as launcher:
        trained = job.run(launcher)
    click.echo(trained)
