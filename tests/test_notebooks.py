import os
import re
import shutil
import sys

import pytest

from tests.conftest import QUICK_JVM, ROOT

nbformat = pytest.importorskip("nbformat")
SPARK = (
    "--master local[2] --conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=2 "
    f"--driver-java-options '{QUICK_JVM}' pyspark-shell"
)


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook in a kernel of its own, and gives all that it showed."""
    nbclient = pytest.importorskip("nbclient")
    shutil.copytree(ROOT / "examples/data", tmp_path / "data")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", SPARK)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def execute(name):
        notebook = nbformat.read(ROOT / "examples" / name, 4)
        nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        return "\n".join(
            text for each in outputs for text in (each.get("text", ""), *each.get("data", {}).values())
        )

    return execute


def test_notebooks_are_stored_without_outputs():
    notebooks = [nbformat.read(path, 4) for path in (ROOT / "examples").glob("*.ipynb")]
    assert len(notebooks) >= 2
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook.cells)


@pytest.mark.slow
def test_the_tour_trains_serves_and_tunes(java, execute):
    pytest.importorskip("torch")
    shown = execute("tour.ipynb")
    assert "were cut at 8 tokens" in shown and "<b>Dataset</b>" in shown and "<b>Ledger</b>" in shown
    right, total = map(int, re.search(r"(\d+) of (\d+) held-out", shown).groups())
    assert right > total / 2  # Chance is one in four.
    assert "['login', 'delivery']" in shown
    assert "Best: maxWords=50000." in shown
    assert "With no Spark: ['billing', 'delivery']" in shown


@pytest.mark.slow
def test_a_custom_stage_works_in_all_three_runners_and_keeps_the_contract(java, execute):
    shown = execute("custom_stage.ipynb")
    assert "[order, ####, came, twice]" in shown
    assert ">DigitMasker</td>" in shown
    assert "['order #### is late']" in shown
    assert "DigitMasker keeps the contract" in shown
