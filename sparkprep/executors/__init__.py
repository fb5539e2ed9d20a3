"""Where a job's passes run: on the cores of this machine, or on Spark."""
