"""Batches for PyTorch, Accelerate and Lightning, and rows for the `transformers` Trainer."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sparkprep.collate.model_inputs import Tensors, to_tensors
from sparkprep.errors import ParameterError
from sparkprep.loader.batches import Batches
from sparkprep.loader.dataset import Dataset

try:
    import torch
    from torch import distributed
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "sparkprep.loader.torch needs PyTorch: pip install 'sparkprep[torch]'."
    ) from error

from sparkprep.loader.trainer import TrainerRows, keeps_documents_apart

__all__ = ["Tensors", "TorchBatches", "TorchLoader", "TrainerRows", "keeps_documents_apart", "to_tensors"]

_USE_LOADER = "Use sparkprep.loader.torch.TorchLoader in place of DataLoader(TorchBatches(...))."


class TorchBatches(IterableDataset[Tensors]):
    """A PyTorch dataset of whole batches, for `DataLoader(..., batch_size=None)`.

    `options` are the arguments of `Dataset.batches`. The rank and world size come from `torch.distributed`,
    or else from torchrun's environment variables. After Accelerate's `prepare`, rank 0 reads the batches of
    every rank.
    """

    def __init__(self, data: Dataset, batch_size: int, *, epoch: int = 0, **options: Any) -> None:
        if "state" in options:
            raise ParameterError(
                "TorchBatches takes no state. Resume it with torchdata's StatefulDataLoader."
            )
        self.data, self._options = data, {"batch_size": batch_size, **options}
        self._inherited: dict[str, Any] = {}
        self._inherited_dispatch: int | None = None
        # In shared memory, so that `set_epoch` reaches persistent workers.
        self._epoch = torch.tensor(epoch).share_memory_()
        self._batches()  # A wrong option fails here, not in a worker.

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch. Call this before each one, or they all have the same order."""
        self._dispatch()  # Accelerate calls this on every rank, so all of them see a refusal.
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """This rank's steps in an epoch, over all its workers."""
        if ranks := self._dispatch():
            return len(self._for_all(ranks)) * ranks
        return len(self._batches())

    def __iter__(self) -> Iterator[Tensors]:
        worker = get_worker_info()
        if ranks := self._dispatch():
            # Accelerate joins neighbouring batches, and a second worker's would come between them.
            return iter(()) if worker and worker.id else self._dispatched(ranks)
        batches = self._batches()
        return _TensorBatches(batches.for_worker(worker.id, worker.num_workers) if worker else batches)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it takes the rank of the process that sends it.
        return {
            **vars(self),
            "_inherited": _place() or self._inherited,
            "_inherited_dispatch": self._dispatch(),
        }

    def _batches(self, **overrides: Any) -> Batches:
        options = self._inherited | _place() | self._options | overrides
        return self.data.batches(epoch=int(self._epoch), **options)

    def _dispatch(self) -> int | None:
        """The number of ranks, if Accelerate deals out rank 0's batches among several."""
        if self._options.get("world_size") == 1:
            return None
        if (caller := _accelerate_caller(self)) is None:
            return self._inherited_dispatch
        if type(caller).__name__ == "IterableDatasetShard":
            raise ParameterError(
                f"Accelerate would divide this rank's batches among the ranks a second time. {_USE_LOADER}"
            )
        if (ranks := caller.state.num_processes) == 1:
            return None
        if (attention := self._options.get("attention")) in ("positions", "flash"):
            raise ParameterError(f"Accelerate cannot cut batches of attention={attention!r}. {_USE_LOADER}")
        return int(ranks)

    def _for_all(self, ranks: int) -> Batches:
        return self._batches(batch_size=self._options["batch_size"] * ranks, rank=0, world_size=1)

    def _dispatched(self, ranks: int) -> Iterator[Tensors]:
        """Each step's rows as one batch, cut in a part for each rank: Accelerate joins only equal widths."""
        size = self._options["batch_size"]
        if (extra := -len(self.data) % ranks) and not self._options.get("drop_last"):
            warnings.warn(
                f"Accelerate gives {ranks} ranks equal batches, so it repeats {extra} of {len(self.data):,} rows."
                f" {_USE_LOADER}",
                stacklevel=2,
            )
        first = None
        for batch in self._for_all(ranks):
            widths, rows = [array.shape[1:] for array in batch.values()], len(next(iter(batch.values())))
            first = first or widths
            if rows % ranks and widths != first:
                # Accelerate would fill this last batch from the first one, and fail on the other width.
                batch = {name: array[np.arange(rows + extra) % rows] for name, array in batch.items()}
            for start in range(0, size * ranks, size):
                yield to_tensors({name: array[start : start + size] for name, array in batch.items()})


class _TensorBatches(Iterator[Tensors]):
    """`StatefulDataLoader` saves and restores each worker's iterator."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self.state_dict, self.load_state_dict = batches.state_dict, batches.load_state_dict

    def __next__(self) -> Tensors:
        return to_tensors(next(self._batches))


class TorchLoader:
    """An iterable of this rank's batches, to use in place of a `DataLoader`.

    It reads ahead on threads, and can be resumed with `state_dict`. Because it is not a `DataLoader`,
    Accelerate and Lightning do not divide its batches among ranks a second time.

    `options` are the arguments of `Dataset.batches`. If `device` is given, the tensors are moved to it.
    """

    def __init__(
        self, data: Dataset, batch_size: int, *, epoch: int = 0, device: Any = None, **options: Any
    ) -> None:
        if "state" in options:
            raise ParameterError("TorchLoader takes no state. Pass it to load_state_dict.")
        self.data, self.batch_size, self.epoch, self.device = data, batch_size, epoch, device
        self._options = options
        self._state: dict[str, Any] | None = None  # Where the last pass has got to.
        self._resuming = False
        self._batches()  # A wrong option fails here, not in the loop.

    @property
    def sampler(self) -> TorchLoader:
        """The loader itself, because Lightning calls `set_epoch` on a loader's `sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch. Call this before each one, or they all have the same order."""
        if epoch != self.epoch:
            self.epoch, self._state, self._resuming = epoch, None, False

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        return len(self._batches())

    def __iter__(self) -> Iterator[Tensors]:
        # Nothing here runs before the first batch is asked for. Lightning sets the epoch after `iter`.
        batches = self._batches(self._state if self._resuming else None)
        self._resuming = False
        for batch in batches:
            self._state = batches.state_dict()
            yield self._moved(to_tensors(batch))

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the epoch, as a small dict that can be saved as JSON.

        Ranks that have taken the same number of steps have equal states, so it is enough to save one.
        """
        return self._state or self._batches().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the epoch from `state`. The next loop over that epoch starts where the saved one stopped."""
        batches = self._batches()
        batches.load_state_dict(state)
        self.epoch, self._state, self._resuming = batches.order.epoch, dict(state), True

    def _batches(self, state: Mapping[str, Any] | None = None) -> Batches:
        batches = self.data.batches(self.batch_size, epoch=self.epoch, **_place() | self._options)
        if state:
            batches.load_state_dict(state)
        return batches

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._moved(each) for name, each in value.items()}
        return value.to(self.device) if torch.is_tensor(value) and self.device is not None else value


def _place() -> dict[str, Any]:
    if distributed.is_available() and distributed.is_initialized():
        return {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    return {}


def _accelerate_caller(dataset: TorchBatches) -> Any:
    """The object of Accelerate's that is now reading `dataset`, if any.

    `prepare` shares a dataset among ranks without telling it, so only the call stack shows this.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            caller = frame.f_locals.get("self")
            shares = type(caller).__name__ in ("DataLoaderDispatcher", "IterableDatasetShard")
            if shares and getattr(caller, "dataset", None) is dataset:
                return caller
    return None
