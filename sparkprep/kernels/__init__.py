"""Pure functions over Arrow arrays, one subject a file. No Spark and no I/O."""
