"""Classes, tags and numbers to predict."""
