"""Plans, and the runner that executes them on Arrow batches. No I/O."""
