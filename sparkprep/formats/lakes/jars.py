"""What a Spark session needs for a table format."""

from __future__ import annotations

import re

# By Spark's version. The tests use those for 4.1.
_PACKAGES = {
    "delta": {"3.5": "io.delta:delta-spark_2.12:3.3.2"}
    | {spark: f"io.delta:delta-spark_{spark}_2.13:4.4.1" for spark in ("4.0", "4.1", "4.2")},
    "iceberg": {
        spark: f"org.apache.iceberg:iceberg-spark-runtime-{spark}_{scala}:1.12.0"
        for spark, scala in (("3.5", "2.12"), ("4.0", "2.13"), ("4.1", "2.13"))
    },
}
_SETTINGS = {
    "delta": "--conf spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension "
    "--conf spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "iceberg": "--conf spark.sql.catalog.{0}=org.apache.iceberg.spark.SparkCatalog "
    "--conf spark.sql.catalog.{0}.type=hadoop --conf spark.sql.catalog.{0}.warehouse=FOLDER",
}
_LACKS = {
    "delta": r"(?i:(DATA_SOURCE_NOT_FOUND|Failed to find|ClassNotFound).*delta)|DELTA_CONFIGURE_SPARK_SESSION",
    "iceberg": r"(?i:(DATA_SOURCE_NOT_FOUND|Failed to find|ClassNotFound|plugin class).*iceberg)|SINGLE_PART_NAMESP",
}


def missing_jar(error: Exception, name: str, spark: str, wanted: str | None = None) -> str | None:
    """If this error comes of a missing jar or setting, how to start this version of Spark for the table `name`."""
    kind = next((kind for kind, pattern in _LACKS.items() if re.search(pattern, str(error))), None)
    if kind is None:
        return None
    kind = wanted or kind
    version, packages = ".".join(spark.split(".")[:2]), _PACKAGES[kind]
    lack = f"this Spark session is not set up for {kind.title()} tables"
    if version not in packages:
        return f"{lack}, and no jar exists for Spark {version} yet. The newest Spark that has one is {max(packages)}."
    flags = [f"--packages {packages[version]}"]
    if kind == "delta" or name.startswith("table:"):
        flags.append(_SETTINGS[kind].format(name.removeprefix("table:").partition(".")[0]))
    return (
        f"{lack}. Give spark-submit {' '.join(flags)}, or set PYSPARK_SUBMIT_ARGS to these and the word "
        "pyspark-shell."
    )
