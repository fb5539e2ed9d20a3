"""What a task's command line means: which paths are inputs, and which is the output."""

from __future__ import annotations

from collections.abc import Sequence

from sparkprep.dataset.commit import check_output, output_location
from sparkprep.errors import ParameterError, SparkPrepError
from sparkprep.formats.files.listing import list_path
from sparkprep.formats.files.selection import format_of


def inputs_and_output(paths: Sequence[str], preview: bool) -> tuple[list[str], str | None]:
    """The last of several paths is the output, unless it could only be an input."""
    *inputs, last = paths
    if not inputs:
        return [last], None
    if not (_is_input(last) or (inputs[1:] and format_of(last))):
        return inputs, last
    if not preview:
        raise ParameterError(
            f"There is no OUTPUT: {last} looks like an input, and is not a dataset. Name a new folder "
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
