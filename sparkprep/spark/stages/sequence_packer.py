import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, from_numpy, ranges, to_numpy
from sparkprep.corpus.grouping import integers
from sparkprep.corpus.protocol import Arrangement, Arranging, Totals
from sparkprep.dataset.shards import SHARD_BYTES
from sparkprep.errors import InputError
from sparkprep.executors.base import Batches, Rows
from sparkprep.kernels.packing.pack import CHANGED, Pack, lay_out
from sparkprep.spark.stages.base import CorpusStage

# The least and the most tokens that a task fills at once. The blocks do not depend on these.
GROUP_TOKENS = (1 << 20, 1 << 22)

_COUNTS = ("cell", "weight", "tokens")
_ROUTE = ("layout", "group", "start", "stop", "target")  # `target` numbers the groups of all the layouts.
_CELL_BITS = 48


class SequencePacker(CorpusStage, Arranging):
    """Pack the sequences of a whole corpus into blocks of up to `length` tokens, one block per output row.

    With length=4, [1], [2, 3] and [4, 5, 6] become [4, 5, 6, 1] and [2, 3], with seq_lengths [3, 1] and [2].

    Other input columns are dropped unless they are in `keepCols`. `transform` runs a Spark job to count the
    rows, and the DataFrame that it returns reads them a second time.
    """

    kernel = Pack

    def arrange(self, keys: Rows, totals: Totals) -> Arrangement:
        """Plan the blocks from the count of each cell. One exchange then brings each group of blocks its rows."""
        step, cores = self.step(), keys.executor.cores
        assert isinstance(step, Pack)
        counts, ledgers = totals(_COUNTS[0], _COUNTS[1:])
        logging.getLogger("sparkprep").info("Packing")
        size = int(np.clip((pc.sum(counts["tokens"]).as_py() or 0) // (8 * cores), *GROUP_TOKENS))
        layouts, parts, groups = {}, [], 0
        for number, split in enumerate(ledgers):
            own = counts.filter(pc.equal(counts["split"], split))
            cells, weights, tokens = (integers(name, own) for name in _COUNTS)
            layouts[split], route = lay_out(step, cells, weights, tokens, size)
            route |= {"layout": np.full(len(route["cell"]), number), "target": groups + route["group"]}
            parts.append(pa.table(route | {"place": number << _CELL_BITS | route["cell"]}))
            groups += layouts[split].groups
        table = pa.concat_tables(parts).sort_by("place")
        routes = {name: integers(name, table) for name in ("place", *_ROUTE)}
        carried = [field for field in keys.schema if field.name not in ("split", *_COUNTS)]
        schema = pa.schema([*carried, *((name, pa.int64()) for name in _ROUTE)])
        routed = keys.map(partial(_routed, list(layouts), routes, schema), schema)
        blocks = {split: layout.blocks for split, layout in layouts.items()}
        shards = 4 * step.length * sum(blocks.values()) // SHARD_BYTES + 1
        tasks = max(1, min(groups, keys.executor.most_sorters, -(-shards // cores) * cores))
        return Arrangement(
            routed.exchange(partial(integers, "target"), tasks, ["target"]),
            list(layouts.items()),
            blocks,
            {split: {"padding": blocks[split] * step.length - ledgers[split].tokens_out} for split in blocks},
        )


def _routed(splits: Sequence[str], routes: dict[str, Ints], schema: pa.Schema, keys: Batches) -> Batches:
    """Each record, once for each group of blocks that needs its cell."""
    for batch in keys:
        layouts = to_numpy(pc.index_in(batch["split"], pa.array(splits)).fill_null(-1)).astype(np.int64)
        places = layouts << _CELL_BITS | integers("cell", batch)
        first, stop = (np.searchsorted(routes["place"], places, side) for side in ("left", "right"))
        if (first == stop).any():
            raise InputError(CHANGED)
        records = batch.select(schema.names[: -len(_ROUTE)]).take(
            np.repeat(np.arange(len(batch)), stop - first)
        )
        own = [from_numpy(routes[name][ranges(first, stop - first)]) for name in _ROUTE]
        yield pa.record_batch([*records.columns, *own], schema.names)
