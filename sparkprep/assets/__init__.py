"""What a fitted stage holds: a vocabulary, or vectors."""
