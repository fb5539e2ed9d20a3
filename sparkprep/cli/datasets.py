"""The commands that look at a finished dataset. They need no Spark, and import nothing heavy until they run."""

from __future__ import annotations

import click


@click.command(epilog="Example: sparkprep inspect out --split test --rows 10")
@click.argument("dataset")
@click.option("--split", help="The split to show samples of.  [default: the first]")
@click.option("--rows", type=click.IntRange(min=0), default=3, show_default=True, help="How many samples.")
def inspect(dataset: str, split: str | None, rows: int) -> None:
    """Print a dataset's summary and decoded samples."""
    from sparkprep.dataset.manifest import read_manifest
    from sparkprep.loader import Dataset
    from sparkprep.report import samples_text, summary
    from sparkprep.storage import Location

    root = Location.of(dataset)
    manifest = read_manifest(root)
    head = Dataset([(root, manifest)], split or next(iter(manifest.splits))).head(rows)
    click.echo(summary(manifest, dataset))
    if head.num_rows:
        click.echo(f"\n{samples_text(manifest, head)}")


@click.command(epilog="Example: sparkprep verify out")
@click.argument("dataset")
def verify(dataset: str) -> None:
    """Check every byte of a dataset against its manifest."""
    from sparkprep.errors import DatasetError
    from sparkprep.loader import verification

    if problems := verification.verify(dataset):
        raise DatasetError("\n".join(problems))
    click.echo(f"{dataset} is sound.")


@click.command(epilog="Example: sparkprep report out")
@click.argument("dataset")
def report(dataset: str) -> None:
    """Draw a dataset's report.html again."""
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
    click.echo(f"Wrote {root / REPORT}")
