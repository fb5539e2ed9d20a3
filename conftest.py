"""What applies to the package's doctests as well as to `tests/`."""

import os
from contextlib import suppress

import pytest

# Looking for doctests imports a module, and these need optional frameworks.
collect_ignore = [f"sparkprep/loader/{name}.py" for name in ("keras", "torch", "trl")]


def pytest_configure():
    """Skip a test whose tokenizer cannot be fetched. Under CI, it fails instead."""
    if os.environ.get("CI"):
        return
    with suppress(ModuleNotFoundError):
        import huggingface_hub
        from huggingface_hub.utils import LocalEntryNotFoundError

        download = huggingface_hub.snapshot_download

        def download_or_skip(name, **options):
            try:
                return download(name, **options)
            except LocalEntryNotFoundError:
                reason = f"{name} is not in the cache, and the Hugging Face Hub cannot be reached"
                pytest.skip(reason, allow_module_level=True)

        huggingface_hub.snapshot_download = download_or_skip
