"""Pairs of words, for word2vec."""
