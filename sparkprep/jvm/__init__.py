"""Spark's JVM, and the files that it reaches through Hadoop."""
