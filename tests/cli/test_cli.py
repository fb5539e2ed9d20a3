import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from sparkprep.tasks.recipes import RECIPES

ROOT = Path(__file__).resolve().parents[2]
TICKETS = str(ROOT / "examples" / "data" / "tickets.csv")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


def command(*arguments, cwd, **environment):
    """A process of its own, with none of the settings that the tests' session needs."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK")}
    environment = plain | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.run(arguments, capture_output=True, text=True, cwd=cwd, env=environment)


@pytest.mark.parametrize("task", RECIPES)
def test_help_shows_an_example(run, task):
    assert f"sparkprep {task} " in run("--help").output
    assert RECIPES[task].example in run(task, "--help").output


def test_help_imports_nothing_heavy(tmp_path):
    done = command(sys.executable, "-X", "importtime", "-m", "sparkprep", "lm", "--help", cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"pyspark", "numpy", "pyarrow", "pandas"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([TICKETS, "out", "--length", "0"], "--length must be a whole number of at least 1 or 'auto', not 0"),
        ([TICKETS, "out", "--validation", "1.5"], "a fraction below 1"),
        ([TICKETS, "out", "--text-col", "body"], "'text', 'label'"),
        ([TICKETS, "out", "--where", "text ="], "where 'text =': Syntax error"),
        ([TICKETS, "out", "--keep-col", "label"], "--keep-col label"),
        ([TICKETS, "out", "--config", "none.toml"], "none.toml"),
        ([TICKETS], "There is no OUTPUT"),
        (["none.csv", "out"], "none.csv"),
        (["table:no.such", "out"], "no.such"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(spark, run, arguments, message):
    result = run("classify", *arguments)
    last = result.output.splitlines()[-1]
    assert result.exit_code == 2 and last.startswith("sparkprep: ") and message in last, result.output
    assert not Path("out").exists()


def test_options_come_from_a_file_and_a_dataset_repeats_its_run(spark, run):
    Path("options.toml").write_text("length = 5\nlowercase = true\nmin-count = 9\n")
    assert run("classify", TICKETS, "a", "--config", "options.toml", "--min-count", "2").exit_code == 0
    options = json.loads(Path("a/manifest.json").read_text())["options"]
    assert (options["length"], options["lowercase"], options["min_count"]) == (5, True, 2)
    assert run("classify", TICKETS, "b", "--config", "a").exit_code == 0
    assert sp.load("a").fingerprint == sp.load("b").fingerprint

    refused = run("classify", TICKETS, "a")
    assert refused.exit_code == 2 and "--overwrite" in refused.output
    assert run("verify", "a").exit_code == 0
    (shard,) = Path("a/train").iterdir()
    shard.write_bytes(shard.read_bytes()[:-1])
    damaged = run("verify", "a")
    assert damaged.exit_code != 0 and f"{shard.name} is cut off" in damaged.output


@pytest.mark.slow
def test_the_command_is_quiet_and_spark_submit_gives_the_same_dataset(tmp_path):
    done = command(sys.executable, "-m", "sparkprep", "classify", TICKETS, "own", cwd=tmp_path)
    assert done.returncode == 0 and "sparkprep.load(" in done.stdout, done.stderr
    assert all(line.endswith("...") for line in done.stderr.splitlines()), done.stderr

    submit = str(Path(sys.executable).with_name("spark-submit"))
    for job in ("classify", "custom_pipeline"):
        arguments = (submit, "--master", "local[2]", ROOT / "jobs" / f"{job}.py", TICKETS, job)
        done = command(
            *arguments, cwd=tmp_path, PYSPARK_PYTHON=sys.executable, PYSPARK_DRIVER_PYTHON=sys.executable
        )
        assert done.returncode == 0, done.stderr
    assert sp.load(tmp_path / "classify").fingerprint == sp.load(tmp_path / "own").fingerprint
    assert len(sp.load(tmp_path / "custom_pipeline")) == 80


NAMELESS = """
import os, socket
from sparkprep.cli import main

del os.environ["SPARK_LOCAL_IP"]
socket.gethostname = lambda: ""
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("master", "said"), [("local[1]", "Wrote 80 samples"), ("spark://127.0.0.1:1", "set SPARK_LOCAL_IP")]
)
def test_a_machine_whose_name_does_not_resolve_runs_locally_or_is_told_why_not(tmp_path, master, said):
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n")
    arguments = [sys.executable, "-c", NAMELESS, "classify", TICKETS, "out", "--master", master]
    done = command(*arguments, cwd=tmp_path, JAVA_TOOL_OPTIONS=f"-Djdk.net.hosts.file={tmp_path}/hosts")
    assert said in done.stdout + done.stderr


@pytest.mark.parametrize("task", RECIPES)
def test_help_starts_with_a_screen_of_common_options(run, task):
    first = run(task, "--help").output.partition("\nColumns:")[0]
    assert first.partition("Common options:")[2].count("\n  --") == 12 and first.count("\n") <= 30
