"""spark-submit jobs/curate.py INPUT OUTPUT [options]: the same as `sparkprep curate`."""

from sparkprep.cli import run_task

if __name__ == "__main__":
    run_task("curate")
