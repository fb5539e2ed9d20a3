"""The commands that run no job. They need no Spark, and import nothing heavy until they run."""

from __future__ import annotations

from typing import Any

import click

from sparkprep.cli.interrupts import interruptible
from sparkprep.display import visible
from sparkprep.errors import DatasetError, ParameterError


@click.command(epilog="Example: sparkprep export out tokens --to megatron")
@click.argument("datasets", metavar="DATASET...", nargs=-1, required=True)
@click.argument("output")
@click.option(
    "--to",
    type=click.Choice(["megatron", "nanogpt", "tokenizer"]),
    required=True,
    help="The format to write.",
)
@click.option(
    "--weight", type=float, multiple=True, help="A dataset's share of the tokens. Give one for each DATASET."
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace an earlier export at OUTPUT. The old one stays until the new one is complete.",
)
def export(
    datasets: tuple[str, ...], output: str, to: Any, weight: tuple[float, ...], overwrite: bool
) -> None:
    """Write a dataset, or a mix of several, as files for Megatron, nanoGPT or transformers.

    For megatron and nanogpt, a dataset must hold whole documents: make it with `lm --pack documents`.
    """
    from sparkprep import export, mix

    if weight and not len(weight) == len(datasets) == len(set(datasets)):
        raise ParameterError(f"Name each dataset once, and give --weight for each of the {len(datasets)}.")
    with interruptible():
        source: Any = datasets[0]
        if datasets[1:]:
            source = mix(dict(zip(datasets, weight, strict=True)) if weight else datasets, by="tokens")
        click.echo(export(source, output, to=to, overwrite=overwrite))


@click.command(epilog='Example: sparkprep inspect out --split test --grep "lost card" --rows 10')
@click.argument("dataset")
@click.option("--split", help="The split to show.  [default: the first; with --dropped, all]")
@click.option(
    "--rows", type=click.IntRange(min=0), help="Number of rows to show.  [default: 3; with --row alone, 1]"
)
@click.option("--row", type=click.IntRange(min=1), metavar="N", help="Start at this row, counted from 1.")
@click.option("--grep", metavar="TEXT", help="Show only rows that contain this text, ignoring case.")
@click.option(
    "--dropped",
    metavar="REASON",
    help="Show the rows that were dropped for this reason. The job must have had --save-dropped.",
)
def inspect(
    dataset: str, split: str | None, rows: int | None, row: int | None, grep: str | None, dropped: str | None
) -> None:
    """Print a dataset's summary and decoded samples, or search its rows."""
    from sparkprep.dataset.manifest import read_manifest
    from sparkprep.report import summary
    from sparkprep.report.inspection import Inspection
    from sparkprep.storage import Location

    root, searches = Location.of(dataset), grep is not None or dropped is not None
    manifest = read_manifest(root)
    if rows is None:
        rows = 1 if row and not searches else 3
    inspection = Inspection(root, manifest, split or None, rows, row, grep)
    found = inspection.samples() if dropped is None else inspection.dropped(dropped)
    click.echo("\n\n".join(filter(None, ["" if row or searches else summary(manifest, dataset), found])))


@click.command(epilog="Example: sparkprep verify out")
@click.argument("dataset")
def verify(dataset: str) -> None:
    """Check a dataset's files against the checksums in its manifest."""
    from sparkprep.loader import verification

    if problems := verification.verify(dataset):
        raise DatasetError("\n".join(problems))
    click.echo(visible(f"{dataset} is sound."))


@click.command(epilog="Example: sparkprep report out")
@click.argument("dataset")
def report(dataset: str) -> None:
    """Regenerate a dataset's report.html."""
    from sparkprep.dataset.commit import REPORT
    from sparkprep.dataset.manifest import read_manifest
    from sparkprep.dataset.staging import storage_error
    from sparkprep.loader import Dataset
    from sparkprep.report import SAMPLES, page
    from sparkprep.storage import Location

    root = Location.of(dataset)
    manifest = read_manifest(root)
    samples = {name: Dataset([(root, manifest)], name).head(SAMPLES) for name in manifest.splits}
    try:
        (root / REPORT).write(page(manifest, samples).encode())
    except OSError as error:
        raise storage_error(root / REPORT, error) from None
    click.echo(visible(f"Wrote {root / REPORT}"))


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
