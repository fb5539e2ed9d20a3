import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import to_numpy, whole
from sparkprep.dataset.shards import SHARD_BYTES
from sparkprep.kernels.packing.layouts import lay_out
from sparkprep.kernels.packing.pack import Pack
from sparkprep.spark.corpus.protocol import Decision, Keys
from sparkprep.spark.session.cluster import cores, from_arrow
from sparkprep.spark.session.sail import keep_sorted
from sparkprep.spark.stages.base import CorpusStage

# The least and the most tokens that a task fills at once. The blocks do not depend on these.
GROUP_TOKENS = (1 << 20, 1 << 22)

_COUNTS = ("cell", "weight", "tokens")
_GROUP = ("layout", "group")
_ROUTES = pa.schema(
    {"split": pa.string()} | dict.fromkeys(["layout", "cell", "group", "start", "stop"], pa.int64())
)


class SequencePacker(CorpusStage):
    """Pack the sequences of a whole corpus into blocks of up to `length` tokens, one block per output row.

    With length=4, [1], [2, 3] and [4, 5, 6] become [4, 5, 6, 1] and [2, 3], with seq_lengths [3, 1] and [2].

    Other input columns are dropped unless they are in `keepCols`. `transform` runs a Spark job to count the
    rows, and the DataFrame that it returns reads them a second time.
    """

    kernel = Pack

    def decide(self, keys: Keys) -> Decision:
        """Plan the blocks from the count of each cell. One shuffle then brings each group of blocks its rows."""
        step, spark = self.step(), keys.frame.sparkSession
        assert isinstance(step, Pack)
        counts, ledgers = keys.totals(*_COUNTS)
        logging.getLogger("sparkprep").info("Packing")
        available = cores(spark)
        size = int(np.clip((pc.sum(counts["tokens"]).as_py() or 0) // (8 * available), *GROUP_TOKENS))
        layouts, routes = {}, []
        for number, split in enumerate(ledgers):
            own = counts.filter(pc.equal(counts["split"], split))
            cells, weights, tokens = (to_numpy(whole(own[name])) for name in _COUNTS)
            layouts[split], route = lay_out(step, cells, weights, tokens, size)
            names = {
                "split": pa.repeat(split, len(route["cell"])),
                "layout": np.full(len(route["cell"]), number),
            }
            routes.append(pa.table(route | names, _ROUTES))
        blocks = {split: layout.blocks for split, layout in layouts.items()}
        shards = 4 * step.length * sum(blocks.values()) // SHARD_BYTES + 1
        tasks = min(sum(layout.groups for layout in layouts.values()), -(-shards // available) * available)
        # A left join, so that a row which was not counted is noticed.
        routed = keys.frame.join(
            from_arrow(spark, pa.concat_tables(routes)).hint("broadcast"), ["split", "cell"], "left"
        )
        return Decision(
            keep_sorted(routed.drop(*_COUNTS).repartition(max(1, tasks), *_GROUP), *_GROUP),
            layout=list(layouts.items()),
            samples=blocks,
            notes={
                split: {"padding": blocks[split] * step.length - ledgers[split].tokens_out}
                for split in blocks
            },
        )
