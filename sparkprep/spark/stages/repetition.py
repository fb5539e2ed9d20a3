from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, run_of, to_numpy
from sparkprep.columnar.random import CAPPING, streams
from sparkprep.corpus.grouping import PAIRS, first_rows, grouped, hashed, integers, looked_up, only, running
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.executors.base import Batches
from sparkprep.kernels.curation.repetition import LimitGroups, RemoveRepeatedLines
from sparkprep.spark.stages.base import CorpusStage

SHOWN_LINES = 20
_BUCKET_BITS = 12
_CELLS = pa.schema(dict.fromkeys(["group", "bucket", "rows"], pa.int64()))
_IN_TEXT = PAIRS.append(pa.field("text", pa.int64()))
_cell = partial(hashed, ["group", "bucket"])


class RepeatedLineRemover(CorpusStage):
    """Remove the lines that many documents share, such as menus and footers, from all of them.

    With minDocuments=2, "It rains.\\nAll rights reserved" and "It snows.\\nAll rights reserved" become
    "It rains." and "It snows." A row that is left empty is dropped as `repeated_line`. Code stays, and so do
    lines without a letter, short headings, and short lines of one or two words.

    This stage judges a whole corpus, so the pipeline that is saved with a dataset omits it.
    """

    kernel = RemoveRepeatedLines

    def decide(self, keys: Keys) -> Decision:
        # Copies are one document, or a text with many copies would lose all its lines.
        pairs = grouped(keys.rows.map(_each_once, _IN_TEXT), ["id", "text"], {"value": "max"})
        counts = grouped(pairs.select(PAIRS.names), ["id"], {"value": "sum"})
        least, order = self.getOrDefault("minDocuments"), [("value", "descending"), ("id", "ascending")]
        repeated = only(counts, lambda batch: integers("value", batch) >= least).hold()
        commonest = first_rows(repeated, order, SHOWN_LINES) if keys.reports else PAIRS.empty_table()
        row = keys.rows.schema.field("row")
        lines = keys.rows.map(_each_line, pa.schema([row, ("line", pa.int64())]))
        found = looked_up(lines, partial(integers, "line"), repeated, "documents").hold().measured()
        schema = pa.schema([row, ("lines", pa.list_(pa.int64())), ("shown", pa.list_(pa.bool_()))])
        by_row = found.exchange(partial(hashed, ["row"]), order=["line"])
        return Decision(by_row.map(partial(_by_row, integers("id", commonest), schema), schema))


def _each_once(keys: Batches) -> Batches:
    for batch in keys:
        lines = Ragged.of(batch["lines"])
        texts = batch["text"].take(run_of(lines.offsets))
        yield pa.record_batch([lines.values, pa.repeat(1, len(texts)), texts], schema=_IN_TEXT)


def _each_line(keys: Batches) -> Batches:
    """A table's `row.rank` holds its other columns. It only orders rows, so it is not copied for each line."""
    for batch in keys:
        lines, (part, rank, *others) = Ragged.of(batch["lines"]), batch["row"].flatten()
        fields = [part, pa.nulls(len(rank), rank.type), *others]
        rows = pa.StructArray.from_arrays(fields, fields=list(batch["row"].type))
        yield pa.record_batch([rows.take(run_of(lines.offsets)), lines.values], ["row", "line"])


def _by_row(shown: Ints, schema: pa.Schema, found: Batches) -> Batches:
    if not (held := list(filter(len, found))):
        return
    table = pa.Table.from_batches(held).flatten()
    table = table.rename_columns([name.removeprefix("row.") for name in table.column_names])
    names = [field.name for field in schema.types[0]]
    for batch in table.group_by(names, use_threads=False).aggregate([("line", "list")]).to_batches():
        lines = Ragged.of(batch["line_list"])
        is_shown = lines.with_values(pa.array(np.isin(to_numpy(lines.values), shown)))
        rows = pa.StructArray.from_arrays([batch[name] for name in names], names)
        yield pa.record_batch([rows, lines.to_arrow(), is_shown.to_arrow()], schema.names)


class GroupLimiter(CorpusStage):
    """Keep at most `limit` rows for each value of a column, and count the others as `capped`.

    With groupCol="site" and limit=2, five rows of one site and one of another become three rows. The seed
    chooses them, whatever the partitioning.

    If the input is a dict of splits, only train is limited. This stage only selects training rows, so the
    pipeline that is saved with a dataset omits it.
    """

    kernel = LimitGroups

    def decide(self, keys: Keys) -> Decision:
        """The rows with the least draws stay. A group's draws fall in many buckets, each decided by itself."""
        rows = keys.with_may_go(self.getOrDefault("keepHeldOut"))
        schema = pa.schema([rows.schema.field("row"), ("draw", pa.int64()), *_CELLS])
        drawn = rows.map(partial(_drawn, self.getOrDefault("seed"), schema), schema)
        sizes = grouped(drawn.select(_CELLS.names), ["group", "bucket"], {"rows": "sum"})
        sizes = sizes.exchange(partial(integers, "group"), order=["group", "bucket"])
        rooms = sizes.map(partial(_rooms, self.getOrDefault("limit")), PAIRS)
        crowded = looked_up(drawn, _cell, rooms, "room").exchange(_cell, order=["group", "draw", "row"])
        told = pa.schema([schema.field("row"), ("reason", pa.string())])
        return Decision(crowded.map(partial(_beyond_room, told), told))


def _drawn(seed: int, schema: pa.Schema, keys: Batches) -> Batches:
    """A row is known by its place in a file, or by its rank in a table. Rows of earlier runs draw -1."""
    for batch in keys:
        batch = batch.filter(pc.and_(batch["may_go"], batch["group"].is_valid()))
        _, rank, file, offset, number, task = batch["row"].flatten()
        is_ranked = pc.greater(pc.binary_length(rank), 1).fill_null(
            False
        )  # An append gives every row a mark.
        hashes = hash_rows([batch["group"], pc.if_else(is_ranked, rank, file), offset, number])
        draws = (streams(hashes, seed, CAPPING) >> np.uint64(1)).view(np.int64)
        draws[to_numpy(task.fill_null(0)) < 0] = -1
        own = [from_numpy(draws), batch["group"], from_numpy(draws >> 63 - _BUCKET_BITS)]
        yield pa.record_batch([batch["row"], *own, pa.repeat(1, len(batch))], schema.names)


def _rooms(limit: int, sizes: Batches) -> Batches:
    """For each bucket that does not fit whole, how many of its rows do."""
    for cells, upto in running(sizes, ["group"], "rows"):
        room = np.maximum(limit - upto + integers("rows", cells), 0)
        yield pa.record_batch([_cell(cells), room], schema=PAIRS).filter(upto > limit)


def _beyond_room(schema: pa.Schema, crowded: Batches) -> Batches:
    for rows, upto in running(crowded, ["group", "bucket"], "rows"):
        told = pa.table([rows["row"], pa.repeat("capped", len(rows))], schema=schema)
        yield from told.filter(upto > integers("room", rows)).to_batches()
