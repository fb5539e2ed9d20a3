"""The manual's examples run, its links lead somewhere, and its reference is the code's."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from sparkprep.cli import main

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]


def examples(page):
    """Python blocks; and commands, if they come on a page's own input. A block fenced as `py` is not run."""
    made = set()
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield code
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                words = shlex.split(line, comments=True) if line.startswith("sparkprep ") else []
                if words[2:] and (words[2].startswith(("examples/", "table:")) or words[2] in made):
                    made.update(words[3:4])
                    yield words[1:]


@pytest.fixture
def workspace(spark, tmp_path, monkeypatch):
    """A folder to run a page in. Afterwards, the shared session loses what the page cached or saved in it."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    # The JVM keeps the folder that it started in, so its relative paths are made absolute here.
    hadoop, files = spark._jsc.hadoopConfiguration(), spark._jvm.org.apache.hadoop.fs
    system = files.FileSystem.get(hadoop)
    folder, tables = system.getWorkingDirectory(), table_names(spark)
    hadoop.set("mapreduce.job.working.dir", str(tmp_path))
    system.setWorkingDirectory(files.Path(str(tmp_path)))
    yield
    hadoop.unset("mapreduce.job.working.dir")
    system.setWorkingDirectory(folder)
    spark.catalog.clearCache()
    for name in table_names(spark) - tables:
        spark.sql(f"DROP TABLE {name}")


def table_names(spark):
    return {table.name for table in spark.catalog.listTables()}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, spark, workspace):
    names = {"spark": spark, "__name__": "__main__"}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), names)
        else:
            result = CliRunner().invoke(main, example, catch_exceptions=False)
            assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_reference_is_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    for path, text in runpy.run_path(str(ROOT / "docs" / "reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "Run python docs/reference.py."
