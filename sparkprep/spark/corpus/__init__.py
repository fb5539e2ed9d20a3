"""Running a pipeline over a whole corpus."""
