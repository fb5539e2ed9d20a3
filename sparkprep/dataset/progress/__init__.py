"""What a run writes so that a later one can resume it, or append to its dataset."""
