"""Column names: finding the one that a user means, and keeping them apart."""

from collections.abc import Iterable, Sequence

from sparkprep.errors import ParameterError, shorten

# Columns that readers add beside the user's.
FILE = "_file"  # string: the file's name, relative to the input
OFFSET = "_offset"  # long: the row's place in that file; unique there, and the same under any split size
SKIPPED = "_skipped"  # string: why the row is bad, as a reason for the ledger; null for a good row
# string, long: these identify the rows that Spark reads. Users never see them.
ADDRESS = ("_address", "_address_row")
OWN = (FILE, OFFSET, SKIPPED, *ADDRESS)


def fold(name: str) -> str:
    return name.strip().casefold()


def listed(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shorten, names[:most])) + more


def resolve_column(
    names: Sequence[str], wanted: str | int, source: object, nested: Sequence[str] = ()
) -> str:
    """The exact name, else the name apart from case and surrounding spaces, else a position from 0.

    `nested` are the dotted names of the fields inside those columns.

    >>> [resolve_column(["id", "Text"], wanted, "a.csv") for wanted in ("id", " text", "1", 0)]
    ['id', 'Text', 'Text', 'id']
    """
    if isinstance(wanted, str) and (wanted in names or wanted in nested):
        return wanted
    key = fold(str(wanted))
    alike = [name for name in names if isinstance(wanted, str) and fold(name) == key]
    alike = alike or [name for name in nested if fold(name) == key]
    if len(alike) > 1:
        raise ParameterError(f"{source}: {shorten(wanted)} could be {listed(alike)}. Give the exact name.")
    if alike:
        return alike[0]
    users = [name for name in names if name not in OWN]
    if key.isdecimal() and int(key) < len(users):
        return users[int(key)]
    raise ParameterError(
        f"{source} has no column {shorten(wanted)}. Its columns are {listed([*users, *nested])}."
    )


def split_column(names: Iterable[str]) -> str:
    """A name for the column that gives each sample's split, beside these."""
    name, taken = "split", {each.lower() for each in names}
    while name in taken:
        name = f"dataset_{name}"
    return name


def distinct(names: Iterable[str]) -> list[str]:
    """Names that Spark, which ignores case, can tell from each other and from the readers' own.

    >>> distinct([" text ", "", "Text", "_file"])
    ['text', '_c1', 'Text_2', '_file_2']
    """
    taken, result = set(OWN), []
    numbers: dict[str, int] = {}  # The last that each name was given.
    for position, given in enumerate(names):
        name = stem = given.strip() or f"_c{position}"
        while fold(name) in taken:
            number = numbers[fold(stem)] = numbers.get(fold(stem), 1) + 1
            name = f"{stem}_{number}"
        taken.add(fold(name))
        result.append(name)
    return result
