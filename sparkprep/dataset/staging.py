"""Where a run's files wait for its commit.

A run may go on only while its folder holds its claim. A later run deletes that claim, so two runs never mix.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sparkprep.errors import DatasetError
from sparkprep.storage import Location

STAGING = "_staging"
UNSHARED = "On a cluster, write to storage that all machines share."


@dataclass(frozen=True)
class Staging:
    """One run's folder. It pickles, for the tasks that write there."""

    root: Location
    run: str

    @property
    def folder(self) -> str:
        return f"{STAGING}/{self.run}"

    @property
    def claim(self) -> Location:
        return self.root / f"{self.folder}/claim"

    @property
    def drafts(self) -> Location:
        """The folder of the files that the driver writes for the commit."""
        return self.root / f"{self.folder}/drafts"

    def is_owner(self) -> bool:
        return self.claim.exists()

    @contextmanager
    def attempt(self, name: str) -> Iterator[str]:
        """For a task: the start of its files' paths. If it fails, or outlives its run, they are removed."""
        with storage_errors(self.root):
            self._check()
            try:
                yield f"{self.folder}/{name}/"
                self._check()
            except BaseException:
                with suppress(OSError):
                    self.root.filesystem.delete_dir((self.root / f"{self.folder}/{name}").path)
                    if self.root.is_local and not self.is_owner():
                        os.rmdir((self.root / self.folder).path)
                        os.rmdir((self.root / STAGING).path)
                raise

    def _check(self) -> None:
        # If the run was taken over, the driver reports that instead. If it has ended, nobody sees this error.
        if not self.is_owner():
            raise DatasetError(f"An executor does not see what the driver wrote in {self.root}. {UNSHARED}")


@contextmanager
def storage_errors(root: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage_error(root, error) from None


def storage_error(root: Location, error: OSError) -> DatasetError:
    cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
    return DatasetError(
        f"{root} cannot be written ({cause}). Check that it can be reached, its space and its permissions."
    )
