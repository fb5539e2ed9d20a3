"""Files and folders that are named for train, validation and test become those splits."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sparkprep.errors import SparkPrepError
from sparkprep.finding import Finding, note, serious
from sparkprep.formats.files import lakes
from sparkprep.formats.files.column_names import listed
from sparkprep.formats.files.listing import Listed, Listing
from sparkprep.formats.files.selection import choose
from sparkprep.kernels.batch import SPLITS
from sparkprep.reading.opening import is_of_files, list_paths
from sparkprep.reading.request import Reader
from sparkprep.redaction import redacted
from sparkprep.tasks.recipe import Recipe

_KEYWORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "dev", "val"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}


@dataclass
class Division:
    """The paths of each split, and the recipe that reads them."""

    recipe: Recipe
    paths: dict[str, Any]
    findings: list[Finding] = field(default_factory=list)
    has_classes: bool = False  # Whether train has a folder for each class. Another split may have just one.

    def recipe_for(self, split: str) -> Recipe:
        return (
            replace(self.recipe, format="folders") if self.has_classes and split != "train" else self.recipe
        )


def split_of(name: str) -> str | None:
    """The outermost folder that is named for one split decides, or else the file's own name.

    >>> [split_of(name) for name in ("en-dev2.txt", "test/train.csv", "contest.csv", "train_test/val.csv")]
    ['validation', 'test', None, 'validation']
    """
    for part in name.lower().split("/"):
        named = {_KEYWORDS[word] for word in re.split(r"[-._ 0-9]", part) if word in _KEYWORDS}
        if len(named) == 1 and "=" not in part:  # A folder such as month=1 is a column.
            return named.pop()
    return None


def divided(recipe: Recipe, reader: Reader, path: Any) -> Division:
    """Every file is read. One that is named for no split goes to train."""
    files = _Files.of(recipe, reader, path) if recipe.named_splits else None
    if files is None:
        return Division(recipe, {"train": path})
    names = files.by_split()
    held_out, first = [*names.get("validation", ()), *names.get("test", ())], files.paths[0].listing
    is_alone = len(files.names) == 1 and not first.is_folder
    if not held_out or is_alone or _is_table(first):
        return Division(recipe, {"train": _path(files.paths)})
    if len(names) == 1 and not recipe.split_col:
        message = f"Every file of {files.shown} is named for {next(iter(names))}, and was read as train."
        return Division(recipe, {"train": _path(files.paths)}, [note("named_splits", message)])
    option = recipe.aligned_option("train")
    aligned = (
        _Files.of(recipe, reader, getattr(recipe, option)) if option and getattr(recipe, option) else None
    )
    if obstacle := _obstacle(recipe, files, aligned):
        warning = (
            f"{files.shown}: the files named for validation or test ({listed(held_out, 3)}) were not held "
            f"out, since {obstacle}. If that is intended, pass --no-named-splits."
        )
        return Division(recipe, {"train": _path(files.paths)}, [serious("splits_not_held_out", warning)])
    splits = [split for split in SPLITS if split in names]
    if aligned:
        sides: dict[str, Any] = {
            str(recipe.aligned_option(split)): aligned.of_split(split) for split in splits
        }
        recipe = replace(recipe, **sides)
    taken = "; ".join(f"{split} is {listed(names[split], 2)}" for split in splits)
    message = f"The files' names gave the splits: {taken}. --no-named-splits reads them all as train."
    findings = [*files.left_out, note("named_splits", message)]
    if None in names:
        message = (
            f"{files.shown}: the files named for no split went to train: {listed(names[None], 3)}. To leave "
            "them out, name the training files as INPUT, and the others with --validation and --test."
        )
        findings.append(serious("files_of_no_split", message))
    paths = {split: files.of_split(split) for split in splits}
    train = None if recipe.format or aligned else _Files.of(recipe, reader, paths["train"])
    return Division(recipe, paths, findings, bool(train and train.are_classes))


def _obstacle(recipe: Recipe, files: _Files, aligned: _Files | None) -> str | None:
    """Why the names cannot give the splits, and the way out."""
    names = files.by_split()
    if given := [name for name in ("validation", "test", "split_col") if getattr(recipe, name) is not None]:
        return f"{recipe.settings()[given[0]].flag} decides the splits. Leave it out, or give only the training files"
    way = "To hold them out, give them as --validation or --test, and the others as INPUT"
    if "train" not in names:
        return f"no file is named for train. {way}"
    is_flat = all(name.count("/") == 1 and split_of(posixpath.dirname(name)) for name in files.names.values())
    if files.are_classes and (None in names or (recipe.format and is_flat)):
        return f"the folders are read as classes. {way}"
    if aligned and aligned.counts() != files.counts():
        return f"the files of {aligned.shown} are not named alike. {way}"
    return None


@dataclass(frozen=True)
class _Files:
    shown: str
    paths: list[Listed]
    names: Mapping[str, str]  # Of the files that hold data: each one's name in the input, by its path.
    are_classes: bool
    left_out: tuple[Finding, ...]  # On the other files.

    @classmethod
    def of(cls, recipe: Recipe, reader: Reader, path: Any) -> _Files | None:
        """None for what is not plain files, or is the reader's to refuse."""
        request = recipe.request(path)
        if not is_of_files(request):
            return None
        shown = redacted(str(request))
        try:
            listings = list_paths(reader, request)
            found = choose(listings, request.format, shown)
            classes = found.format == "folders"
            left_out = (choose(listings, request.format or "text", shown) if classes else found).findings
        except SparkPrepError:
            return None
        paths = [Listed(*each) for each in zip(request.paths, listings, strict=True)]
        return cls(
            shown, paths, {file.location.qualified: file.name for file in found.files}, classes, left_out
        )

    def by_split(self) -> dict[str | None, list[str]]:
        found: dict[str | None, list[str]] = {}
        for name in self.names.values():
            found.setdefault(split_of(name), []).append(name)
        return found

    def counts(self) -> dict[str | None, int]:
        return {split: len(names) for split, names in self.by_split().items()}

    def of_split(self, split: str) -> Listed | list[Listed]:
        own = {path for path, name in self.names.items() if (split_of(name) or "train") == split}
        narrowed = ((path, self._narrowed(path.listing, own)) for path in self.paths)
        return _path([Listed(path, listing) for path, listing in narrowed if listing])

    def _narrowed(self, listing: Listing, own: set[str]) -> Listing | None:
        """A split that has a folder to itself is read as that folder, whose subfolders may be classes."""
        files = [file for file in listing.files if file.location.qualified in own]
        if not files:
            return None
        shared = posixpath.commonpath([posixpath.dirname(file.name) for file in files]).split("/")
        depth = next((at + 1 for at, part in enumerate(shared) if split_of(part)), 0)
        top = "".join(f"{part}/" for part in shared[:depth])
        below = [file for file in listing.files if file.name.startswith(top)]
        if "=" in top or sum(file.location.qualified in self.names for file in below) > len(files):
            return replace(listing, files=files, is_folder=listing.is_folder and self.are_classes)
        files = [replace(file, name=file.name.removeprefix(top)) for file in below]
        return replace(listing, base=listing.base / top[:-1] if top else listing.base, files=files)


def _path(paths: list[Listed]) -> Listed | list[Listed]:
    return paths if paths[1:] else paths[0]


def _is_table(listing: Listing) -> bool:
    return bool(
        listing.base.filesystem and listing.has_hidden and lakes.table_format(listing, lakes.names_in)
    )
