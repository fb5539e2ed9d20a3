"""word2vec's binary format: a header, then each token, a space, its float32s and perhaps an LF."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.vectors.entries import Entries, VectorHeader

MAX_TOKEN_BYTES = 10_000


def is_binary(body: bytes) -> bool:
    """Whether what follows the header has bytes that are not text, and few lines that end in a number."""
    lines = [line.rstrip() for line in re.split(rb"[\r\n]+", body, maxsplit=40)[:40] if line.strip()]
    numeric = sum(bool(re.search(rb"[ \t][-+.,e0-9]*[0-9][-+.e ]*$", line[-40:])) for line in lines)
    return 2 * numeric < len(lines) and bool(re.search(rb"[^ -~\s]", body))


def read_binary(file: TextFile, header: VectorHeader) -> Entries:
    size = 4 * header.width
    # The last group takes what is left of a chunk, so that the search never skips a byte.
    entry = re.compile(rb"(\n?)([^ \n\0]{0,%d}) (.{%d})|(.+)" % (MAX_TOKEN_BYTES, size), re.DOTALL)
    rows, rest, previous, gap = 0, b"", None, None

    def misaligned(problem: str) -> InputError:
        before = f", or the vector of {shorten(previous)} before it does not have width {header.width:,}"
        return InputError(f"{file}, vector {rows + 1:,}: {problem}{before if rows else ''}.")

    for offset, chunk in replace(file, encoding="utf-8").chunks():  # As UTF-8, the bytes pass unchanged.
        found = entry.findall(rest + chunk if offset else chunk[header.size :])
        rest = found.pop()[3] if found and found[-1][3] else b""
        if found:
            gaps, names, vectors, _ = zip(*found, strict=True)
            tokens = _decode(names, file.encoding)
            steady = gaps if rows else gaps[1:]
            gap = steady[0] if gap is None and steady else gap
            if tokens is None or steady.count(gap) < len(steady):
                for before, name in zip(gaps, names, strict=True):
                    if rows and before != gap:
                        raise misaligned("the file is damaged here")
                    if (token := _decode([name], file.encoding)) is None:
                        raise InputError(
                            f"{misaligned(f'the token is not valid {file.encoding}')} Give read_vectors its encoding."
                        )
                    rows, previous = rows + 1, token[0]
            assert tokens is not None
            matrix = np.frombuffer(b"".join(vectors), "<f4").reshape(-1, header.width)
            if not np.isfinite(matrix).all():
                row = int(np.isfinite(matrix).all(axis=1).argmin())
                raise InputError(
                    f"{file}, vector {rows + row + 1:,}: the vector of {shorten(tokens[row])} holds a value "
                    "that is not a finite number. Mend or remove it."
                )
            rows, previous = rows + len(tokens), tokens[-1]
            yield pa.array(tokens, pa.string()), matrix
        if len(rest) > MAX_TOKEN_BYTES + size + 2:
            raise misaligned("the file is damaged here")
    if rest.strip():
        name, space, vector = rest.lstrip(b"\n").partition(b" ")
        if rows >= header.rows or len(vector) >= size or not re.fullmatch(rb"[^\0\n]*", name):
            raise misaligned("the file is damaged here")
        if space:
            raise InputError(
                f"{file} has fewer vectors than its header says: it ends inside vector {rows + 1:,} of "
                f"{header.rows:,}, that of {shorten(name.decode(file.encoding, 'replace'))}. Fetch it again."
            )
    header.check_rows(file, rows)


def _decode(names: Sequence[bytes], encoding: str) -> list[str] | None:
    try:
        tokens = b" ".join(names).decode(encoding).split(" ")
    except UnicodeError:
        return None
    return tokens if len(tokens) == len(names) else None
