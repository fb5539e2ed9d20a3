"""A batch's arrays as PyTorch tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkprep.collate.model_inputs import FLASH_INPUTS

Tensors = dict[str, Any]


def to_tensors(arrays: Mapping[str, NDArray[Any]]) -> Tensors:
    """Convert a batch of numpy arrays to PyTorch tensors.

    Integers become int64, which PyTorch's losses need. Values that a tensor cannot hold, such as text, become
    lists.
    """
    return {name: _tensor(name, array) for name, array in arrays.items()}


def _tensor(name: str, array: NDArray[Any]) -> Any:
    import torch

    if array.dtype.names is not None:
        return to_tensors({field: array[field].copy() for field in array.dtype.names})
    if array.dtype.kind not in "biuf" or not array.ndim:
        return array.tolist()
    if array.dtype.kind in "iu" and array.dtype.itemsize < 8 and name not in FLASH_INPUTS:
        array = array.astype(np.int64)
    return torch.from_numpy(array)
