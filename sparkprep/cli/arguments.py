"""What a task's command line means: which paths are inputs, and which value of an option counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sparkprep.dataset.commit import check_output, output_location
from sparkprep.errors import ParameterError, SparkPrepError, shorten
from sparkprep.finding import Finding, serious
from sparkprep.formats.files.listing import list_path
from sparkprep.formats.files.selection import format_of
from sparkprep.options import flag
from sparkprep.redaction import PAIRS, recorded, redacted


def inputs_and_output(paths: Sequence[str], preview: bool) -> tuple[list[str], str | None]:
    """The last of several paths is the output, unless it could only be an input."""
    *inputs, last = paths
    if not inputs:
        return [last], None
    if not (_is_input(last) or (inputs[1:] and format_of(last))):
        return inputs, last
    if not preview:
        raise ParameterError(
            f"There is no OUTPUT: {redacted(last)} looks like an input, and is not a dataset. Name a new folder "
            "after the inputs, or pass --preview."
        )
    return list(paths), None


def _is_input(path: str) -> bool:
    if path.startswith("table:"):
        return True
    try:
        listing = list_path(path)
    except SparkPrepError:
        return False
    try:
        check_output(output_location(path), overwrite=True)
    except SparkPrepError:
        return bool(listing.files)
    return not listing.is_folder


def overruled(values: Mapping[str, Sequence[Any]], pairs: Sequence[str] = ()) -> list[Finding]:
    """A finding for each option, and each key among --option's `pairs`, that was given several values.

    >>> [each.message for each in overruled({"length": [8, 16], "seed": [1, 1]})]
    ['--length was given more than once. The last value, 16, was used, and not 8.']
    """
    repeated = [(flag(name), name, given) for name, given in values.items()]
    for key in dict.fromkeys(pair.partition("=")[0] for pair in pairs):
        repeated.append((f"{flag(PAIRS)} {key}", PAIRS, [p for p in pairs if p.startswith(f"{key}=")]))
    warnings = []
    for what, name, given in repeated:
        if unused := [each for each in dict.fromkeys(given) if each != given[-1]]:
            used, *others = (_shown(name, each) for each in (given[-1], *unused))
            warnings.append(
                f"{what} was given more than once. The last value, {used}, was used, and not "
                f"{' or '.join(others)}."
            )
    return [serious("repeated_option", each) for each in warnings]


def _shown(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return shorten(recorded({name: value})[name])
