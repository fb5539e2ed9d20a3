"""MLlib's vectors on their way into and out of a pandas UDF, with no Python object for each row."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from sparkprep.columnar.sparse import holds_vectors, is_vector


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


def received(value: Column, type_: pa.DataType, spark: Any) -> Column:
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
