"""The command that packs sparkprep for a cluster."""

from __future__ import annotations

import click

from sparkprep.errors import ParameterError


@click.command(epilog="Example: sparkprep bundle sparkprep.zip")
@click.argument("file", default="sparkprep.zip")
def bundle(file: str) -> None:
    """Write the zip file that spark-submit --py-files needs.

    It contains sparkprep and the libraries of its command line. The cluster must have numpy, pandas and pyarrow,
    and also ftfy for --clean, py3langid for --language and tokenizers for a model's tokenizer.
    """
    from sparkprep.executors.shipping import DRIVER_PACKAGES, write_bundle

    if not file.endswith(".zip"):
        raise ParameterError(f"{file}: Spark imports only from a name that ends in .zip.")
    try:
        write_bundle(file, DRIVER_PACKAGES)
    except OSError as error:
        raise ParameterError(f"{file} cannot be written ({error.strerror}).") from None
    click.echo(f"Wrote {file}")
