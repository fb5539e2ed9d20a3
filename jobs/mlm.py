"""spark-submit jobs/mlm.py INPUT OUTPUT [options]: the same as `sparkprep mlm`."""

from sparkprep.cli import run_task

if __name__ == "__main__":
    run_task("mlm")
