"""Several datasets as one stream, each with a given share."""
