"""Spark's schemas as kernels' columns, and back. What a stage knows of a column rides in its metadata."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from inspect import signature
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql import Column as Expression
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from sparkprep.assets.base import Asset
from sparkprep.columnar.sparse import holds_vectors, is_vector
from sparkprep.dataset.shards import nullable
from sparkprep.kernels.column import Column

_WHOLE = "sparkprep_vocabulary"
# Of a vocabulary that is too large, metadata holds only the name. The stages that follow find it here.
_large: deque[Asset] = deque(maxlen=32)
# Older Sparks assume it; newer ones fail on a timestamp without it.
_ZONE: dict[str, Any] = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}


def columns_of(schema: StructType) -> dict[str, Column]:
    columns = {}
    for field, type_ in zip(schema, arrow_schema(schema).types, strict=True):
        facts = dict(field.metadata.get("sparkprep", {}))
        facts["vocabulary"] = _vocabulary(field)
        if is_vector(type_):
            facts.setdefault("vector_size", field.metadata.get("ml_attr", {}).get("num_attrs"))
        columns[field.name] = Column(type_, **facts)
    return columns


def lost_vocabularies(schema: StructType) -> list[str]:
    """The columns whose vocabulary is too large for metadata, and which another program made."""
    named = [field for field in schema if field.metadata.get("sparkprep", {}).get("vocabulary")]
    return [field.name for field in named if _vocabulary(field) is None]


def _vocabulary(field: StructField) -> Asset | None:
    name = field.metadata.get("sparkprep", {}).get("vocabulary")
    if name and _WHOLE in field.metadata:
        return Asset.from_text(name, field.metadata[_WHOLE])
    return next((asset for asset in tuple(_large) if asset.name == name), None)


def arrow_schema(schema: StructType) -> pa.Schema:
    return nullable(pa.schema({field.name: _arrow_type(field) for field in schema}))


def schema_of(columns: Mapping[str, Column]) -> StructType:
    return StructType(
        [StructField(name, spark_type(c.type), True, _metadata(c)) for name, c in columns.items()]
    )


def _arrow_type(field: StructField) -> pa.DataType:
    try:
        return to_arrow_type(field.dataType, **_ZONE)
    except TypeError:  # Such a column may be there, as long as no step takes it.
        return pa.null()


def _metadata(column: Column) -> dict[str, Any]:
    facts = {key: fact for key, fact in vars(column).items() if key not in ("type", "vectors")}
    metadata: dict[str, Any] = {"sparkprep": {key: fact for key, fact in facts.items() if fact is not None}}
    if (vocabulary := column.vocabulary) is not None:
        metadata["sparkprep"]["vocabulary"] = vocabulary.name
        if vocabulary.as_text:
            metadata[_WHOLE] = vocabulary.as_text
        elif vocabulary not in _large:
            _large.append(vocabulary)
    if column.role in ("label", "feature") and column.vocabulary:  # As MLlib's StringIndexer writes it.
        names = [
            f"__unused_{id_}" if name is None else str(name)
            for id_, name in enumerate(column.vocabulary.tokens)
        ]
        metadata["ml_attr"] = {"type": "nominal", "vals": names}
    elif column.vector_size:  # MLlib's stages read a vector's size from here.
        metadata["ml_attr"] = {"num_attrs": column.vector_size}
    return metadata


# MLlib's vectors on their way into and out of a pandas UDF, with no Python object for each row


def spark_type(type_: pa.DataType) -> DataType:
    """As `from_arrow_type`, but what has the fields of an MLlib vector is one, at any depth."""
    if is_vector(type_):
        from pyspark.ml.linalg import VectorUDT  # It takes a worker half a second to import.

        return VectorUDT()
    if not holds_vectors(type_):
        return from_arrow_type(type_)
    if pa.types.is_struct(type_):
        return StructType([StructField(field.name, spark_type(field.type)) for field in type_])
    return ArrayType(spark_type(type_.value_type))


def returned_type(type_: pa.DataType, spark: Any) -> DataType:
    """What a UDF that gives `type_` declares. Pass its result, or a field of it, through `received`."""
    return (
        spark_type(type_)
        if holds_vectors(type_) and _returns_vectors(spark.version)
        else from_arrow_type(type_)
    )


def received(value: Expression, type_: pa.DataType, spark: Any) -> Expression:
    """Before Spark 4.1, a UDF gives vectors as structs. Only the JSON parser makes vectors of those."""
    if not holds_vectors(type_) or _returns_vectors(spark.version):
        return value
    return F.from_json(F.to_json(F.struct(value.alias("v"))), StructType().add("v", spark_type(type_)))["v"]


def as_declared(values: pa.Array) -> pa.Array:
    """With no nulls allowed where a vector allows none. Older versions of Arrow refuse to cast to that."""
    if holds_vectors(values.type) and _returns_vectors(pyspark.__version__):
        return values.view(to_arrow_type(spark_type(values.type)))
    return values


def vectors_of(fields: list[pa.Array], type_: pa.DataType) -> pa.Array:
    """From the fields of `F.unwrap_udt`, as pandas gives them: those of a null vector are all null."""
    kinds, *others = fields
    return pa.StructArray.from_arrays([kinds.fill_null(0), *others], fields=list(type_), mask=kinds.is_null())


def _returns_vectors(version: str) -> bool:
    return tuple(map(int, version.split(".")[:2])) >= (4, 1)
