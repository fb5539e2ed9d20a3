"""Features for linear models: n-grams, and vectors of counts."""
