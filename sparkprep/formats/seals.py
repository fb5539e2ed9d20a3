"""Files that carry their own checksum: a dataset's manifest and its report. It finds accidents, not forgery."""

from __future__ import annotations

import hashlib
import json
from typing import Any

CHECKSUM = "checksum"
# A key in the manifest's versions. It shows that there was a checksum, even if the checksum has been deleted.
MARK = "manifest"


def seal(data: dict[str, Any]) -> dict[str, Any]:
    """A manifest with the checksum of its values and their order. Spacing and line ends do not count.

    >>> sealed = seal({"versions": {}, "rows": 3})
    >>> is_intact(sealed), is_intact(sealed | {"rows": 4}), is_intact({"versions": {}, "rows": 4})
    (True, False, True)
    """
    data = json.loads(json.dumps(data | {"versions": data["versions"] | {MARK: "sealed"}}))
    return data | {CHECKSUM: _of_values(data)}


def is_intact(data: dict[str, Any]) -> bool:
    """False if a sealed manifest has changed. Earlier releases wrote no seal, and theirs pass."""
    if CHECKSUM not in data and MARK not in data.get("versions", ()):
        return True
    return bool(data.get(CHECKSUM) == _of_values(data))


def seal_page(page: str) -> str:
    return page + _comment(page.encode())


def is_intact_page(page: bytes) -> bool:
    """
    >>> page = seal_page("<p>3 rows</p>").encode()
    >>> is_intact_page(page), is_intact_page(page.replace(b"3 rows", b"4 rows")), is_intact_page(b"")
    (True, False, False)
    """
    body = page[: -len(_comment(b""))]
    return page == body + _comment(body).encode()


def _of_values(data: dict[str, Any]) -> str:
    values = {key: value for key, value in data.items() if key != CHECKSUM}
    return _digest(json.dumps(values, separators=(",", ":")).encode())


def _comment(page: bytes) -> str:
    return f"<!-- {_digest(page)} -->"


def _digest(data: bytes) -> str:
    return f"blake2b:{hashlib.blake2b(data, digest_size=16).hexdigest()}"
