"""Files that other programs train from."""
