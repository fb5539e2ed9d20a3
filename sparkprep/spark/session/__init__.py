"""Starting Spark, and getting code to its workers and errors back from them."""
