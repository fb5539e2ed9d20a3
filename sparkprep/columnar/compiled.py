"""Whether this process uses the loops that Numba compiles. Their results are those of the numpy kernels.

Loading them takes about a second, and saves about a second in a hundred megabytes of text. So only a
worker loads them, and only once it has split, or is about to split, enough text.
"""

from __future__ import annotations

import hashlib
import os
import sys
import threading
import uuid
from contextlib import suppress
from functools import cache
from importlib import import_module, resources, util
from pathlib import Path
from typing import Any, TypeVar

F = TypeVar("F")

WORTH_BYTES = 32 << 20
_SAMPLE_BYTES = 1 << 17  # Less than a batch of text, and more than one of labels.
_MODULE = "sparkprep.columnar.loops"


class _Task(threading.local):
    allowed = False
    used = False
    expected = 0


_task, _bytes_split = _Task(), 0
_functions: dict[Any, Any] = {}


def allow() -> None:
    """Called as a Spark task starts. SPARKPREP_KERNELS=numpy or numba decides in advance."""
    global _bytes_split
    wanted = os.environ.get("SPARKPREP_KERNELS")
    _task.allowed, _task.used, _task.expected = wanted != "numpy", False, 0
    _bytes_split += WORTH_BYTES * (wanted == "numba")


def expect(text_bytes: int) -> None:
    """The task will read so much. If it splits any of that, it likely splits it all."""
    _task.expected += text_bytes


def loops(text_bytes: int = 0) -> Any:
    """The module of compiled loops, or None. `text_bytes` is how much text the caller is about to split."""
    global _bytes_split
    if not _task.allowed:
        return None
    _bytes_split += (
        WORTH_BYTES if text_bytes > _SAMPLE_BYTES and _task.expected >= WORTH_BYTES else text_bytes
    )
    module = _load() if _bytes_split >= WORTH_BYTES else None
    _task.used |= module is not None
    return module


def machine_code(function: F) -> F:
    """`function` compiled by Numba if this task may use it, and otherwise as it is, which is far slower."""
    if not (module := loops(WORTH_BYTES)):
        return function
    if function not in _functions:
        _functions[function] = module.compiled(function)
    return _functions[function]


def kernels_used() -> str:
    """Which implementation this task has used so far."""
    return "numba" if _task.used else "numpy"


@cache
def _load() -> Any:
    try:
        import_module("numba")
    except ImportError:  # It is missing, or was built for another numpy.
        return None
    if not os.path.isfile(__file__):
        with suppress(OSError, RuntimeError):
            return _from_a_copy()
    return import_module(_MODULE)


def _from_a_copy() -> Any:
    """Import the loops from a stable path. Numba caches by path, and a shipped zip's path changes with each job."""
    source = resources.files(__package__).joinpath("loops.py").read_bytes()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sparkprep")
    copy = folder / f"loops_{hashlib.blake2b(source, digest_size=8).hexdigest()}.py"
    if not copy.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (draft := folder / uuid.uuid4().hex).write_bytes(source)
        draft.replace(copy)
    spec = util.spec_from_file_location(_MODULE, copy)
    assert spec and spec.loader
    module = sys.modules[_MODULE] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
