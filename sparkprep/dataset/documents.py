"""A language model's samples as the whole documents that they were made of."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, Ragged, cuts, is_list, offsets_of, to_numpy, whole
from sparkprep.dataset.manifest import Manifest
from sparkprep.dataset.plan_files import plan_meaning
from sparkprep.dataset.shards import ShardReader
from sparkprep.errors import DatasetError
from sparkprep.storage import Location
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

T = TypeVar("T")
READ_BYTES = 4 << 20  # What each thread decodes at once.
WAY_OUT = "Prepare it with sparkprep lm --pack documents."


class StoredDocuments:
    """Making it refuses a dataset whose documents are not all whole."""

    def __init__(self, root: Location, manifest: Manifest) -> None:
        self._root, self._manifest = root, manifest
        if obstacle := self._obstacle():
            raise DatasetError(f"{root} cannot be exported as whole documents: {obstacle}. {WAY_OUT}")
        self.vocabulary = manifest.columns["input_ids"].vocabulary

    def read(self, split: str, convert: Callable[[Ints, Ints], T]) -> Iterator[T]:
        """`convert(ids, lengths)` for each run of documents, in stored order. Threads work a few runs ahead."""
        columns, threads = self._manifest.columns, min(4, pa.cpu_count())
        names = ["input_ids", *(["target_ids", "length"] if self._is_shifted else [])]
        names += [self._block_lengths] if self._block_lengths else []
        schema = pa.schema({name: columns[name].type for name in names})

        def work(reader: ShardReader, groups: range) -> T:
            return convert(*self._of(reader.read(list(groups))))

        ahead: deque[Future[T]] = deque()
        with ThreadPoolExecutor(threads, "sparkprep-export") as pool:
            for shard in (shard for shard in self._manifest.splits[split].shards if shard.rows):
                reader = ShardReader(self._root, shard, schema)
                for run in cuts(offsets_of(np.array([size for _, size in reader.groups()])), READ_BYTES):
                    ahead.append(pool.submit(work, reader, range(*run)))
                    if len(ahead) > 2 * threads:
                        yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    @property
    def _is_shifted(self) -> bool:
        return self._manifest.task == "lm" and "target_ids" in self._manifest.columns

    @property
    def _block_lengths(self) -> str | None:
        columns = self._manifest.columns
        name = columns["input_ids"].length_column
        return name if name in columns and is_list(columns[name].type) else None

    def _obstacle(self) -> str | None:
        manifest, ids = self._manifest, self._manifest.columns.get("input_ids")
        if manifest.task not in ("lm", None):
            return f"its samples are those of {manifest.task}"
        if ids is None or not is_list(ids.type) or not pa.types.is_integer(ids.type.value_type):
            return "it has no lists of ids named input_ids"
        if not self._is_shifted:
            if any(column.role == "targets" for column in manifest.columns.values()):
                return "token files cannot store its labels"
            if ids.width is not None and not self._block_lengths:
                return "its rows have a fixed length"
        if self._block_lengths:
            if manifest.plan is None:
                return "it has no saved pipeline to tell how its blocks were packed"
            steps = plan_meaning(self._root, manifest.plan)
            if any(step["options"].get("strategy") == "concat" for step in steps):
                return "--pack concat cuts them wherever a block ends"
        for note, fate in (("rows_split", "split over several samples"), ("rows_cut", "cut short")):
            if rows := sum(split.ledger.noted(note) for split in manifest.splits.values()):
                return f"{rows:,} of them {'was' if rows == 1 else 'were'} {fate}"
        return None

    def _of(self, rows: pa.Table) -> tuple[Ints, Ints]:
        inputs = Ragged.of(rows["input_ids"])
        ids = to_numpy(inputs.values)
        if self._block_lengths:
            return ids, to_numpy(Ragged.of(rows[self._block_lengths]).values)
        if not self._is_shifted:
            return ids, inputs.lengths
        lengths = to_numpy(whole(rows["length"]))
        matrix = to_numpy(Ragged.of(rows["target_ids"]).values).reshape(len(lengths), -1)
        # With a model that has no BOS, the first input is the EOS of the document before.
        if not isinstance(self.vocabulary, PretrainedTokenizer) or self.vocabulary.frame().ids[0]:
            matrix, lengths = np.hstack([ids[inputs.offsets[:-1], None], matrix]), lengths + 1
        return matrix[np.arange(matrix.shape[1]) < lengths[:, None]], lengths
