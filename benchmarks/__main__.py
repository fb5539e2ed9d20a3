"""Run benchmarks, each in a process of its own, and print their tables.

With --write, each table replaces the one between `<!-- NAME -->` and `<!-- /NAME -->` in docs/.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from benchmarks.harness import CORES, ROOT, in_new_process, rows_of, table

NAMES = (
    *("words", "reruns", "tasks", "features", "one_hot", "curation"),
    *("commands", "local_memory", "loader", "export", "resuming", "serving", "vectors", "scale"),
    "appending",
)
PACKAGES = ("pyspark", "pyarrow", "numpy", "pandas", "polars", "datasets", "tokenizers", "gensim")


def machine() -> str:
    """It stands under each table, since one table may be measured without the others."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"On {CORES} cores of {model[1] if model else platform.machine()}, with {memory:.0f} GiB."


def software() -> str:
    versions = {each.name.lower(): each.version for each in distributions()}
    packages = ", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions)
    return f"{platform.system()}, Python {platform.python_version()}, {packages}."


def measured(name: str, options: dict[str, Any]) -> str:
    return f"{table(in_new_process(rows_of, name, options))}\n\n{machine()}"


def write(name: str, text: str) -> None:
    for page in (ROOT / "docs").glob("*.md"):
        before, start, rest = page.read_text().partition(f"<!-- {name} -->\n")
        if start:
            page.write_text(f"{before}{start}{text}\n{rest[rest.index(f'<!-- /{name} -->') :]}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}. By default, all.")
    parser.add_argument("--text", type=Path, help="A folder of .txt files to make the corpora of.")
    parser.add_argument("--megabytes", type=float, help="The size of each corpus.")
    parser.add_argument("--write", action="store_true", help="Put the tables in docs/.")
    given = parser.parse_args()
    if unknown := set(given.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}")
    options = {name: value for name in ("text", "megabytes") if (value := getattr(given, name))}
    for name in ["software"] * ("words" in (names := given.names or NAMES)) + [*names]:
        text = software() if name == "software" else measured(name, options)
        print(f"\n{name}\n\n{text}", flush=True)
        if given.write:
            write(name, text)


if __name__ == "__main__":
    main()
