"""Fitting estimators, in as few passes as their order allows."""
