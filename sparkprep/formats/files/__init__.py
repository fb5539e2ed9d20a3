"""Finding input files and reading their bytes, whatever their format."""
