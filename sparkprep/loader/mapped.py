"""A split as a memory-mapped Arrow file, for trainers that ask for rows by index.

Parquet is compressed, so one row of it costs a row group. The copy is made once, a few megabytes at a time.
"""

from __future__ import annotations

import hashlib
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.collate.model_inputs import examples, pair_examples, retrieval_examples
from sparkprep.dataset.shards import nullable
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.loader.windows import Source
from sparkprep.storage import PathLike

FORMAT = 1  # Raise it when a file's contents change, or old copies would be served.
TRL_MAX_LENGTH = 1024


def cached(
    source: Source,
    folder: PathLike | None,
    kind: str = "rows",
    convert: Callable[[pa.Table], pa.Table] = lambda rows: rows,
) -> Path:
    """The file of the converted rows. Of several ranks that ask at once, one writes it."""
    from filelock import FileLock  # PyTorch and `datasets` both require it.

    empty = convert(nullable(source.schema).empty_table())
    facts = [
        FORMAT,
        source.identity,
        [{**vars(c), "vocabulary": None, "vectors": None} for c in source.columns.values()],
        [(field.name, field.type) for field in empty.schema],
    ]
    folder = folder or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sparkprep")
    name = f"{kind}-{hashlib.blake2b(repr(facts).encode(), digest_size=16).hexdigest()}.arrow"
    path = Path(folder).expanduser().absolute() / name
    try:
        if not _is_whole(path, source.rows):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not _is_whole(path, source.rows):
                    _write(source, path, empty.schema, convert)
    except OSError as error:
        raise DatasetError(
            f"Cannot keep a copy of the rows in {path.parent} ({error})."
            f" Pass a cache_dir with room for about {source.stored_bytes:,} bytes."
        ) from error
    return path


def read_mapped(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


def to_huggingface(source: Source, folder: PathLike | None, prompt_apart: bool = False) -> Any:
    import datasets

    pairs = {"chosen_ids", "rejected_ids", "prompt_length"} <= source.columns.keys()
    if prompt_apart and not pairs:
        raise ParameterError(
            "to_huggingface: prompt_apart is for a dataset of preference pairs. Leave it out."
        )
    convert: Any = partial(pair_examples, prompt_apart=prompt_apart) if pairs else examples
    if "query_ids" in source.columns:
        convert = retrieval_examples
    path = cached(source, folder, "examples", partial(convert, columns=source.columns))
    table = datasets.table.MemoryMappedTable.from_file(str(path))
    longest = 0 if convert is retrieval_examples else pc.max(table["length"]).as_py() or 0
    if "trl" in sys.modules and longest > TRL_MAX_LENGTH:
        warnings.warn(
            f"These rows have up to {longest:,} tokens. Unless its config has max_length=None, a TRL trainer"
            f" cuts or drops rows past {TRL_MAX_LENGTH:,}, and SFTTrainer fails on packed ones.",
            stacklevel=3,
        )
    return datasets.Dataset(table, fingerprint=path.stem)


def _is_whole(path: Path, rows: int) -> bool:
    try:
        return bool(read_mapped(path).num_rows == rows)
    except (OSError, pa.ArrowException):
        return False


def _write(source: Source, path: Path, schema: pa.Schema, convert: Callable[[pa.Table], pa.Table]) -> None:
    partly = path.with_suffix(".partial")
    try:
        with partly.open("wb") as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for table in source.chunks():
                    writer.write_table(convert(table).cast(schema))
            file.flush()
            os.fsync(file.fileno())
        partly.replace(path)
    finally:
        partly.unlink(missing_ok=True)
