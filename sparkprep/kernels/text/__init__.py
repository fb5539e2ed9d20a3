"""From text to words, subwords and ids."""
