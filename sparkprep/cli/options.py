"""Turn declared settings into click options, and read back the ones that the user gave."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from sparkprep.options import Setting

MASTER_HELP = (
    "Run on Spark, with this master URL or at sc://host:port for Spark Connect. By default, a job that does "
    "not need Spark runs on this machine's cores, without Java."
)


def click_option(setting: Setting) -> click.Option:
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


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were on the command line, without those left at their defaults."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in options.items() if source(name) != ParameterSource.DEFAULT}


def _number(text: str) -> Any:
    """Text that is not a number, such as `auto`, is left for the option's own rule to accept or refuse."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
