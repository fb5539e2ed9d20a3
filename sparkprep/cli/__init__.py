"""The command line: a command for each recipe, made from its options, and how errors reach the user."""

from __future__ import annotations

import atexit
import gc
import io
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from inspect import getdoc
from typing import Any

import click
from click.core import ParameterSource

from sparkprep import __version__
from sparkprep.cli.interrupts import Interrupted, interruptible
from sparkprep.display import visible
from sparkprep.errors import DatasetError, ExecutorError, GateError, ParameterError, SparkPrepError
from sparkprep.options import Setting
from sparkprep.redaction import scrubbed
from sparkprep.tasks.options import GROUPS, RUN
from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.recipes import RECIPES
from sparkprep.tasks.recipes.curate import Training

_MASTER_HELP = (
    "Run on Spark, with this master URL or at sc://host:port for Spark Connect. By default, a job that does "
    "not need Spark runs on this machine's cores, without Java."
)


# A task's --help starts with the first dozen of these that it has. Those of its example go before them.
_COMMON = """
    text_col label_col messages_col tokenizer length pack validation test dedupe preview overwrite append
    fail_on keep_col clean mask_pii
""".split()  # noqa: SIM905
_JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object, and nothing else.")


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = {each.name: each for each in self.get_params(ctx) if isinstance(each, click.Option)}
        example = [word[2:].replace("-", "_") for word in (self.help or "").split() if word.startswith("--")]
        common = [name for name in dict.fromkeys([*example, *_COMMON]) if name in options][:12]
        with formatter.section("Common options"):
            formatter.write_dl([_in_short(each) for name, each in options.items() if name in common])
        for group in GROUPS:
            own = [each for each in options.values() if getattr(each, "group", RUN) == group]
            with formatter.section(group):
                formatter.write_dl([record for each in own if (record := each.get_help_record(ctx))], 34)


def _in_short(option: click.Option) -> tuple[str, str]:
    value = "" if option.is_flag else option.metavar or ""
    return f"{option.opts[0]} {value if len(value) < 15 else 'NAME'}", re.split(
        r"(?<=\.) ", option.help or ""
    )[0]


def task_command(recipe: type[Recipe]) -> click.Command:
    def callback(paths: tuple[str, ...], as_json: bool = False, **options: Any) -> None:
        started = time.monotonic()
        from sparkprep.cli.running import run_recipe

        click.echo(run_recipe(recipe, paths, _given_options(options), started, as_json))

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
        _JSON,
    ]
    about = (
        "INPUT is files, folders or globs, or one table, as table:db.name. OUTPUT is the dataset's folder."
    )
    title, _, more = (getdoc(recipe) or "").partition("\n\n")
    text = f"{title} {more} {about}\n\n\b\nExample: {recipe.example}"
    return _Command(recipe.name, params=params, callback=callback, help=text, short_help=title)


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
    params=[*map(_click_option, Training.settings().values())],
)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option("--master", metavar="URL", help=_MASTER_HELP)
def tokenizer(inputs: tuple[str, ...], output: str, master: str | None, **options: Any) -> None:
    """Train a subword tokenizer on a sample of a corpus.

    INPUT is one or more files, folders, globs or datasets written by curate, or one table, as table:db.name.
    OUTPUT is the folder to write the tokenizer to. Pass it to a task's --tokenizer, or load it with transformers.
    """
    from sparkprep.cli.running import running
    from sparkprep.tasks.tokenizer_training import run_training

    with running(master, inputs) as launcher:
        data = list(inputs) if inputs[1:] else inputs[0]
        trained = run_training(data, output, _given_options(options), launcher)
    click.echo(trained)


# The commands that run no job. They need no Spark, and import nothing heavy until they run.


@click.command(epilog="Example: sparkprep export out tokens --to megatron")
@click.argument("datasets", metavar="DATASET...", nargs=-1, required=True)
@click.argument("output")
@click.option(
    "--to",
    type=click.Choice(["megatron", "nanogpt", "tokenizer", "delta", "iceberg"]),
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
    """Write a dataset, or a mix of several, as files for Megatron, nanoGPT or transformers, or as a table.

    For delta and iceberg, OUTPUT is a folder or table:db.name.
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


@click.command(
    epilog='Example: sparkprep inspect out --split test --grep "lost card" --rows 10', params=[_JSON]
)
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
def inspect(dataset: str, as_json: bool, **selection: Any) -> None:
    """Print a dataset's summary and decoded samples, or search its rows."""
    from sparkprep.report.inspection import inspected

    click.echo(inspected(dataset, as_json, **selection))


@click.command(epilog="Example: sparkprep verify out", params=[_JSON])
@click.argument("dataset")
def verify(dataset: str, as_json: bool) -> None:
    """Check a dataset's files against the checksums in its manifest."""
    from sparkprep.loader import verification

    if problems := verification.verify(dataset):
        raise DatasetError("\n".join(problems))
    click.echo(json.dumps({"status": "sound"}) if as_json else visible(f"{dataset} is sound."))


@click.command(epilog="Example: sparkprep report out")
@click.argument("dataset")
def report(dataset: str) -> None:
    """Regenerate a dataset's report.html."""
    from sparkprep.dataset.commit import REPORT
    from sparkprep.dataset.manifest import read_manifest
    from sparkprep.loader import Dataset
    from sparkprep.report import SAMPLES, page
    from sparkprep.storage import Location, storage_errors

    root = Location.of(dataset)
    manifest = read_manifest(root)
    samples = {name: Dataset([(root, manifest)], name).head(SAMPLES) for name in manifest.splits}
    with storage_errors(root / REPORT):
        (root / REPORT).write(page(manifest, samples).encode())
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
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort):
            raise
        except (Exception, KeyboardInterrupt, Interrupted) as error:
            status, message, is_explained = _failure(error)
            if as_json:
                click.echo(_failure_as_json(error, scrubbed(message)))
            if not is_explained or (os.environ.get("SPARKPREP_DEBUG") and status < 3):
                raise
            click.echo(f"sparkprep: {visible(scrubbed(message))}", err=True)
            ctx.exit(status)


def _failure(error: BaseException) -> tuple[int, str, bool]:
    """The exit status, the message, and whether that says enough. If not, click or Python prints the error."""
    if isinstance(error, KeyboardInterrupt | Interrupted):
        return getattr(error, "code", 130), "interrupted.", True
    if isinstance(error, click.ClickException):
        return error.exit_code, error.format_message(), False
    if isinstance(error, SparkPrepError | ExecutorError):
        return getattr(error, "status", 1), str(error), True
    has_lost_the_jvm = isinstance(error, ConnectionRefusedError | ConnectionResetError)
    is_from_spark = has_lost_the_jvm or type(error).__module__.startswith(("pyspark", "py4j", "grpc"))
    if is_from_spark and isinstance(error, Exception):
        from sparkprep.executors.failures import cause

        return 1, f"Spark failed: {cause(error)}. Set SPARKPREP_DEBUG=1 for the traceback.", True
    return 1, f"{type(error).__name__}: {error}", False


def _failure_as_json(error: BaseException, message: str) -> str:
    if not isinstance(error, GateError):
        return json.dumps({"status": "failed", "error": message})
    from sparkprep.report.as_json import described, listed

    facts = {"status": "rejected", "error": message, "failed": listed(error.findings), "report": error.report}
    return json.dumps(facts | described(error.manifest, error.manifest))


atexit.register(gc.freeze)  # Python's last collection would take a fifth of a second.
main = _Group(
    "sparkprep",
    commands=[*map(task_command, RECIPES.values()), tokenizer, export, inspect, verify, report, bundle],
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
