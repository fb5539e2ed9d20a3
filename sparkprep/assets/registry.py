"""Find an asset again by its name, for as long as the program runs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from sparkprep.assets.base import Asset


class AssetRegistry:
    """The latest few stay in memory. Older ones wait in temporary files, since a search may fit thousands."""

    def __init__(self, in_memory: int = 32) -> None:
        self._most, self._lock = in_memory, threading.Lock()
        self._recent: OrderedDict[str, Asset] = OrderedDict()
        self._files: dict[str, Path] = {}

    def add(self, asset: Asset) -> str:
        with self._lock:
            self._recent[asset.name] = self._recent.pop(asset.name, asset)
            if len(self._recent) > self._most:
                name, oldest = self._recent.popitem(last=False)
                if name not in self._files:
                    Path(self._folder.name, name).write_bytes(oldest.data)
                    self._files[name] = Path(self._folder.name, name)
        return asset.name

    def get(self, name: str) -> Asset | None:
        with self._lock:
            asset, file = self._recent.get(name), self._files.get(name)
        if asset is None and file is not None:
            self.add(asset := Asset.from_bytes(file.read_bytes()))
        return asset

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="sparkprep-")
