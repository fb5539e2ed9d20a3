"""The stages as `pyspark.ml` knows them: their parameters, their saved form and `transform`."""
