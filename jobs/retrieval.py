"""spark-submit jobs/retrieval.py INPUT OUTPUT [options]: the same as `sparkprep retrieval`."""

from sparkprep.cli import run_task

if __name__ == "__main__":
    run_task("retrieval")
