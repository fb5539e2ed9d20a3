"""Files and folders that are named for train, validation and test become those splits."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from sparkprep.errors import ParameterError, SparkPrepError
from sparkprep.finding import Finding, note
from sparkprep.formats.files.column_names import listed
from sparkprep.formats.files.listing import Listed, Listing, table_format
from sparkprep.formats.files.selection import ChosenFiles, choose, format_of
from sparkprep.formats.files.text_file import COMPRESSIONS
from sparkprep.kernels.batch import SPLITS
from sparkprep.reading.opening import is_of_files, list_paths
from sparkprep.reading.request import Reader
from sparkprep.tasks.recipe import Recipe

_KEYWORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val|testa",
    "test": "test|testing|eval|evaluation|testb|devtest|newstest|holdout|heldout",
}
_BETWEEN_WORDS = re.compile(r"[-._ 0-9]|(?<=[a-z])(?=[A-Z])")
# A folder such as split=test names a split. One such as env=test is only a column.
_PARTITION = re.compile(r"(?:.*split.*|(?:sub|data)?set|partition|fold)=(.*)", re.IGNORECASE)
_WAYS_OUT = (
    "Name the training files as INPUT, and the others with --validation and --test. To read them all as "
    "train, pass --no-named-splits."
)


@dataclass
class Division:
    """The paths of each split, and the recipe that reads them."""

    recipe: Recipe
    paths: dict[str, Any]
    findings: list[Finding] = field(default_factory=list)


def split_of(name: str) -> str | None:
    """The outermost folder that is named for one split decides, or else the file's own name.

    >>> [split_of(name) for name in ("en-dev2.txt", "test/train.csv", "contest.csv", "train_test/val.csv")]
    ['validation', 'test', None, 'validation']
    """
    return next(filter(None, map(_split_named, name.split("/"))), None)


@lru_cache(maxsize=1024)
def _split_named(part: str) -> str | None:
    if "=" in part:
        part = match[1] if (match := _PARTITION.fullmatch(part)) else ""
    words = " ".join(_BETWEEN_WORDS.split(part)).lower()
    named = [
        split for split, keys in _KEYWORDS.items() if re.search(rf"(^| )({keys})(set|data)?( |$)", words)
    ]
    return named[0] if len(named) == 1 else None


def _variant(name: str) -> str:
    """The name up to where it gives the split, without what tells one shard from another.

    >>> [_variant(name) for name in ("train_r1-00000-of-00002.parquet", "en/train_b.csv.gz", "day=1/dev/a.txt")]
    ['train_r1', 'en train', 'dev']
    """
    parts = name.split("/")
    depth = next((at + 1 for at, part in enumerate(parts) if _split_named(part)), 0)
    path = "/".join(part for part in parts[:depth] if "=" not in part)
    if shard := re.match(r"(.*)-\d{5}-of-\d{5}", path):
        return shard[1]
    words = re.findall("[a-z]{2,}", re.sub(r"[0-9a-f-]{16,}", " ", path.lower()))
    return " ".join(word for word in words if not (format_of(f"a.{word}") or f".{word}" in COMPRESSIONS))


def divided(recipe: Recipe, reader: Reader, path: Any) -> Division:
    """A file that is named for validation or test, or is given as one of them, is never read as train."""
    files = _Files.of(recipe, reader, path) if recipe.named_splits and not recipe.split_col else None
    if files is None:
        return Division(recipe, {"train": path})
    whole = Division(recipe, {"train": _path(files.paths)})
    if len(files.chosen.files) == 1 or _is_table(files.paths[0].listing):
        return whole
    given = [split for split in SPLITS[1:] if getattr(recipe, split) is not None]
    names = files.by_split(recipe, [_Files.of(recipe, reader, getattr(recipe, split)) for split in given])
    if len(names.get("train", ())) == len(files.chosen.files):
        return whole
    splits = [split for split in SPLITS if split in names and split not in given]
    option = recipe.aligned_option("train")
    if aligned := _Files.of(recipe, reader, option and getattr(recipe, option)):
        targets = [getattr(recipe, str(recipe.aligned_option(split))) for split in given]
        theirs = aligned.by_split(recipe, [_Files.of(recipe, reader, each) for each in targets])
        if any(len(names[split]) != len(theirs.get(split, ())) for split in splits):
            raise ParameterError(f"{files.shown} and {aligned.shown} are not named alike. {_WAYS_OUT}")
        sides: dict[str, Any] = {str(recipe.aligned_option(s)): aligned.only(theirs[s]) for s in splits}
        recipe = replace(recipe, **sides)
    paths = {split: files.only(names[split]) for split in splits}
    taken = "; ".join(f"{split} is {listed(names[split], 2)}" for split in splits)
    message = f"The files' names gave the splits: {taken}. --no-named-splits reads them all as train."
    for split in given:
        if split in names:
            message += f" --{split} takes the place of {listed(names[split], 2)}."
    train = _Files.of(recipe, reader, paths["train"], classes=True) if recipe.name == "classify" else None
    if train and train.chosen.format == "folders":  # Another split may have a folder for just one class.
        recipe = replace(recipe, format="folders")
    return Division(recipe, paths, [*files.chosen.findings, note("named_splits", message)])


@dataclass(frozen=True)
class _Files:
    shown: str
    paths: list[Listed]
    chosen: ChosenFiles

    @classmethod
    def of(cls, recipe: Recipe, reader: Reader, path: Any, classes: bool = False) -> _Files | None:
        """None for what is not plain files, or is the reader's to refuse."""
        if not isinstance(path, str | os.PathLike | list | tuple):
            return None
        request = recipe.request(path)
        if not is_of_files(request):
            return None
        shown = str(request)
        try:
            listings = list_paths(reader, request)
            chosen = choose(listings, request.format, shown, classes)
        except SparkPrepError:
            return None
        return cls(shown, [Listed(*each) for each in zip(request.paths, listings, strict=True)], chosen)

    def by_split(self, recipe: Recipe, given: list[_Files | None]) -> dict[str, list[str]]:
        """The names of each split's files, without those that are `given` as held out. Stops if in doubt."""
        taken = {file.location.qualified for each in given if each for file in each.chosen.files}
        files = [file for file in self.chosen.files if file.location.qualified not in taken]
        names = [file.name for file in files or self.chosen.files]
        # Source code has splits only if they are its top folders, or all its files are named for them.
        tops = {split_of(name.partition("/")[0]) for name in names if "/" in name} or {*map(split_of, names)}
        is_code = self.chosen.is_code and (None in tops or "train" not in tops)
        if is_code or (recipe.format == "folders" and all(name.count("/") == 1 for name in names)):
            return {"train": names}
        found: dict[str, list[str]] = {}
        for name in names:
            found.setdefault(split_of(name) or "", []).append(name)
        held_out = [*found.get("validation", ()), *found.get("test", ())]
        if "" not in found and (len(found) > 1 or any(path.listing.is_folder for path in self.paths)):
            self._check_variants(found)
        if len(found) == 1 or not held_out:
            return {"train": names}
        if "" in found or "train" not in found:
            doubt = (
                f"no split is named by {listed(found[''], 3)}" if "" in found else "none is named for train"
            )
            raise ParameterError(
                f"{self.shown} has files that are named for validation or test ({listed(held_out, 3)}), but "
                f"{doubt}. {_WAYS_OUT}"
            )
        return found

    def _check_variants(self, splits: dict[str, list[str]]) -> None:
        """Folders that were named one by one are meant to be joined, so only the names inside them count."""
        inside = {file.location.qualified: file.name for path in self.paths for file in path.listing.files}
        variant = {file.name: _variant(inside[file.location.qualified]) for file in self.chosen.files}
        for split, names in splits.items():
            if len(each := {variant[name]: name for name in reversed(names)}) > 1:
                raise ParameterError(
                    f"{self.shown} has {len(each)} variants of {split}, which may hold the same rows: "
                    f"{listed(sorted(each.values()), 4)}. Choose one with a pattern as INPUT, as in 'data/*sft*'. "
                    "To join them, name the training files as INPUT, and the others with --validation and --test."
                )

    def only(self, names: list[str]) -> Listed | list[Listed]:
        """A split that has a folder to itself is read as that folder, whose subfolders may be classes."""
        wanted, paths = set(names), []
        own = {file.location.qualified for file in self.chosen.files if file.name in wanted}
        for path in self.paths:
            if files := [file for file in path.listing.files if file.location.qualified in own]:
                shared = posixpath.commonpath([posixpath.dirname(file.name) for file in files]).split("/")
                depth = next((at + 1 for at, part in enumerate(shared) if split_of(part)), 0)
                top, base = "/".join(shared[:depth]), path.listing.base
                if top and "=" not in top:
                    files, base = [replace(f, name=f.name[len(top) + 1 :]) for f in files], base / top
                is_folder = path.listing.is_folder and self.chosen.format in ("text", "folders")
                paths.append(Listed(path, Listing(base, files, is_folder, path.listing.has_hidden)))
        return _path(paths)


def _path(paths: list[Listed]) -> Listed | list[Listed]:
    return paths if paths[1:] else paths[0]


def _is_table(listing: Listing) -> bool:
    return bool(listing.base.filesystem and listing.has_hidden and table_format(listing))
