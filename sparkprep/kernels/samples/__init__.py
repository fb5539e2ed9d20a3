"""Dense samples: one-hot rows, vectors, and features beside their label."""
