"""What a manifest says about its dataset: figures, and the findings that follow from them. No Spark."""
