"""Vocabularies, vectors and tokenizers as files in a dataset's `pipeline/` folder, named for their content."""

import re

import pyarrow as pa

from sparkprep.assets.base import Asset, content_hash
from sparkprep.errors import DatasetError
from sparkprep.storage import Location
from sparkprep.tokenizers import pretrained  # noqa: F401 (it registers its kind, as the other assets do)


def asset_path(name: str) -> str:
    return f"pipeline/{name}.arrow"


class AssetStore:
    """Reads each asset of one dataset at most once."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._loaded: dict[str, Asset] = {}

    def __getitem__(self, name: str) -> Asset:
        if name not in self._loaded:
            self._loaded[name] = self._read(name)
        return self._loaded[name]

    def _read(self, name: str) -> Asset:
        if not re.fullmatch(r"[a-z]+-[0-9a-f]+", name):
            raise DatasetError(
                f"{self._root} names a file outside itself: {name!r}. Write the dataset again."
            )
        file = self._root / asset_path(name)
        try:
            # The hash comes first: Arrow trusts the offsets in what it opens.
            intact = name.endswith(f"-{content_hash(data := file.read())}")
            asset = Asset.from_bytes(data) if intact else None
        except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
            raise DatasetError(f"{file} is missing or damaged ({error}). Copy the dataset again.") from None
        if asset is None or not name.startswith(f"{asset.kind}-"):
            raise DatasetError(f"{file} was altered or damaged after it was written. Copy the dataset again.")
        asset.__dict__["name"] = name
        return asset
