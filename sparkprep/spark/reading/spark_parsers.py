"""io="spark" for large files, or with Spark's own options: Spark parses too, as much like us as it can."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StringType, StructField, StructType

from sparkprep.columnar.ragged import string_bytes, to_numpy
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.csv import Delimited, find_layout
from sparkprep.formats.files.column_names import SKIPPED
from sparkprep.formats.files.parsing import Fault, Parser, undecodable
from sparkprep.formats.files.selection import Inputs
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.jsonl import is_json_lines
from sparkprep.formats.reading import reasons, without
from sparkprep.spark.reading.request import Request
from sparkprep.spark.reading.spark_sources import load_files
from sparkprep.spark.row_source import Batches, RowSource, column

FORMATS = ("text", "csv", "tsv", "jsonl")
_CORRUPT, _PATH = "_sparkprep_corrupt", "_sparkprep_path"


def native_source(request: Request, inputs: Inputs, parser: Parser, head: TextFile) -> RowSource:
    if inputs.format == "text":
        frame, fault = _text(request, inputs), None
    elif isinstance(parser, Delimited):
        frame, fault = (
            _csv(request, inputs, parser, head),
            Fault("wrong_field_count", "a row has the wrong fields"),
        )
    else:
        whole_file = {} if is_json_lines(head) else {"multiLine": "true", "encoding": request.encoding}
        keys = getattr(parser, "keys", {})
        schema = pa.schema([field.with_name(keys[field.name]) for field in parser.schema])
        frame = _load(request, inputs, "json", schema, **whole_file)
        frame = frame.toDF(*parser.schema.names, *frame.columns[len(schema) :])
        fault = Fault("broken_json", "a row is broken or does not fit the first rows")
    frame = frame.withColumn(_PATH, F.input_file_name())
    names = [name for name in frame.columns if name not in (_CORRUPT, _PATH)]
    schema = StructType(
        [StructField(f.name, f.dataType) for f in frame.schema if f.name not in (_CORRUPT, _PATH)]
    )
    schema.add(SKIPPED, StringType())
    skip = request.skip

    def check(batches: Batches) -> Batches:
        for batch in batches:
            raw = batch.column(_CORRUPT if fault else "text").cast(pa.binary())
            if fault:
                faults = dict.fromkeys(to_numpy(pc.indices_nonzero(raw.is_valid())).tolist(), fault)
            else:
                data, edges = string_bytes(raw)
                faults = undecodable(head, data.tobytes(), edges[:-1], edges[1:])
            if faults and not skip:
                row, first = min(faults.items())
                text = shorten(raw[row].as_py().decode(errors="replace"))
                raise InputError(first.message(f"{batch.column(_PATH)[row].as_py()}, at {text}"))
            columns = [
                *without([batch.column(name) for name in names], faults),
                reasons(faults, batch.num_rows),
            ]
            yield pa.RecordBatch.from_arrays(columns, [*names, SKIPPED])

    warning = (
        f"{request} is parsed by Spark, so its rows have no file and offset, and errors have no line number."
    )
    return RowSource(frame, schema, check, warnings=(warning,))


def _text(request: Request, inputs: Inputs) -> DataFrame:
    if request.encoding != "utf-8":
        raise ParameterError(f"{request}: Spark reads large text files in UTF-8 only. Leave out --io spark.")
    frame = load_files(request, inputs, "text", lineSep="\n").withColumnRenamed("value", "text")
    # As bytes: Spark's string functions would hide invalid UTF-8.
    less_return = F.expr("substring(binary(text), 1, octet_length(text) - 1)").cast("string")
    return frame.withColumn(
        "text", F.when(F.col("text").endswith("\r"), less_return).otherwise(F.col("text"))
    )


def _csv(request: Request, inputs: Inputs, parser: Delimited, head: TextFile) -> DataFrame:
    layout = find_layout(head, parser.header, parser.separator, parser.tabs)
    assert layout
    if layout.titles:
        raise InputError(f"{head} has a title above its header, which Spark cannot skip. Remove it.")
    options = {"header": str(parser.header), "sep": layout.separator.decode(), "encoding": request.encoding}
    options |= {"escape": '"', "multiLine": "true"} if layout.quoting else {"quote": ""}
    if parser.header and len(inputs.files) > 1:
        options["enforceSchema"] = "false"  # Or a file whose columns are in another order would be misread.
    frame = _load(request, inputs, "csv", parser.schema, **options)
    filled = {name: F.coalesce(column(name), F.lit("")) for name in parser.schema.names}
    return frame.select(*(filled.get(name, column(name)).alias(name) for name in frame.columns))


def _load(request: Request, inputs: Inputs, format: str, schema: pa.Schema, **options: str) -> DataFrame:
    with_corrupt = from_arrow_schema(schema).add(_CORRUPT, StringType())
    return load_files(request, inputs, format, with_corrupt, columnNameOfCorruptRecord=_CORRUPT, **options)
