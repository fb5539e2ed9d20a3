"""spark-submit jobs/preference.py INPUT OUTPUT [options]: the same as `sparkprep preference`."""

from sparkprep.cli import run_task

if __name__ == "__main__":
    run_task("preference")
