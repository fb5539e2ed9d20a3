"""--resume and --append: a task that goes on from an earlier run."""
