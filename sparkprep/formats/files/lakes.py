"""Delta, Iceberg and Hudi tables. They keep the files of deleted rows, so only their logs can be trusted."""

from __future__ import annotations

import re
from collections.abc import Callable

from pyarrow import fs

from sparkprep.errors import InputError
from sparkprep.formats.files.listing import Listing, parent
from sparkprep.storage import Location

# The folder that marks a table's root, and a file that it holds.
MARKS = {
    "delta": ("_delta_log", r".*"),
    "hudi": (".hoodie", r".*"),
    "iceberg": ("metadata", r".*\.metadata\.json(\.gz)?"),
}
_INSIDE = {kind: re.compile(rf"(.*/|){re.escape(folder)}/{file}") for kind, (folder, file) in MARKS.items()}


def names_in(folder: Location) -> list[str]:
    try:
        return [info.base_name for info in folder.filesystem.get_file_info(fs.FileSelector(folder.path))]
    except OSError:  # It is missing, or above what the user may see.
        return []


def table_format(listing: Listing, look: Callable[[Location], list[str]] = names_in) -> str | None:
    """The format of the table whose root was named. A part of a table, or a folder around one, is refused."""
    folders = {listing.base.path: listing.base}
    for location in {file.name.rpartition("/")[0]: file.location for file in listing.files}.values():
        while not listing.has_hidden and (location := parent(location)).path not in folders:
            folders[location.path] = location
    above = listing.base
    while (above := parent(above)).path not in folders and above.path:
        folders[above.path] = above
    for folder in folders.values():
        if "=" in folder.path.rpartition("/")[2] and folder.path.startswith(f"{listing.base.path}/"):
            continue  # A partition, of which there may be thousands.
        for kind, (mark, file) in MARKS.items():
            if any(re.fullmatch(file, name) for name in look(folder / mark)):
                if listing.is_folder and folder is listing.base:
                    return kind
                raise refusal(kind, folder)
    for each in listing.files:
        for kind, pattern in _INSIDE.items():
            if MARKS[kind][0] in each.name and (match := pattern.fullmatch(each.name)):
                raise refusal(kind, listing.base / match[1].rstrip("/"))
    return None


def refusal(kind: str, root: Location) -> InputError:
    return InputError(
        f"{root} is a table in the {kind.title()} format, and its plain files may hold deleted rows. "
        f"Name that folder alone, with --format {kind}, and choose rows with --where."
    )
