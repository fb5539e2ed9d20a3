"""Datasets load as one when their plans mean the same, whichever release wrote each."""

import json
import shutil
import subprocess
import sys
from dataclasses import field, make_dataclass, replace

import pytest

import sparkprep as sp
from sparkprep.dataset.manifest import read_pipeline
from sparkprep.dataset.pipeline_files import plan_file
from sparkprep.errors import DatasetError
from sparkprep.storage import Location
from tests.dataset.test_saved_datasets import FIXTURES, SAVED

JANUARY = FIXTURES / "format-1/classify"
NEW_FIELDS = [
    ("mark", str, "x"),
    ("marks", tuple, ("x",)),
    ("table", dict, field(default_factory=dict)),
    ("words", sp.Vocabulary | None, None),
]


@pytest.fixture
def later_release(monkeypatch):
    """Every kernel has gained some fields."""
    read_pipeline(Location.of(JANUARY))
    for name, kernel in list(sp.Kernel.registry.items()):
        grown = make_dataclass(kernel.__name__, NEW_FIELDS, bases=(kernel,), frozen=True, kw_only=True)
        monkeypatch.setitem(sp.Kernel.registry, name, grown)


@pytest.fixture
def refresh(later_release, tmp_path):
    """Copies a dataset, and saves its plan again as the later release does."""

    def refresh(original, change=list):
        folder = shutil.copytree(original, tmp_path / "february")
        manifest, steps = read_pipeline(Location.of(folder))
        path, data, _ = plan_file(change(steps))
        assert path != manifest.plan
        (folder / manifest.plan).unlink()
        (folder / path).write_bytes(data)
        described = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(described | {"plan": path}))
        return folder

    return refresh


@pytest.mark.parametrize("january", SAVED, ids=lambda path: path.name)
def test_an_option_that_one_plan_lacks_equals_its_default(january, refresh):
    if january.name == "chat":
        pytest.importorskip("tokenizers")
    february = refresh(january)
    for paths in ([january, february], [february, january]):
        assert sp.load(paths).to_arrow().to_pylist() == sp.load(january).to_arrow().to_pylist() * 2


@pytest.mark.parametrize(
    "change",
    [
        lambda steps: [replace(steps[0], mark="y"), *steps[1:]],
        lambda steps: [replace(steps[0], words=sp.Vocabulary(["a"])), *steps[1:]],
        lambda steps: [replace(steps[0], lowercase=False), *steps[1:]],
        lambda steps: [steps[0], replace(steps[1], vocabulary=sp.Vocabulary(["a"])), *steps[2:]],
        lambda steps: steps[:-1],
        lambda steps: steps[::-1],
    ],
    ids=["new option", "new asset", "old option", "old asset", "fewer steps", "order"],
)
def test_a_real_difference_is_refused(refresh, change):
    with pytest.raises(DatasetError, match="their pipelines differ"):
        sp.load([JANUARY, refresh(JANUARY, change)])


def test_an_altered_plan_is_not_compared(refresh):
    february = refresh(JANUARY)
    (plan,) = february.glob("pipeline/plan-*")
    plan.write_bytes(plan.read_bytes() + b" ")
    with pytest.raises(DatasetError, match="is missing or was altered"):
        sp.load([JANUARY, february])


def test_an_option_that_this_release_does_not_know_is_refused_without_importing_pyspark(refresh):
    script = "import sys, sparkprep; sys.modules['pyspark'] = None; sparkprep.load(sys.argv[1:])"
    command = [sys.executable, "-c", script, JANUARY, refresh(JANUARY)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=FIXTURES.parents[1])
    assert "their pipelines differ" in done.stderr.splitlines()[-1]


def test_a_new_process_verifies_a_dataset_with_document_frequencies(tmp_path):
    (tmp_path / "in.txt").write_text("a b\nb c\n")
    stages = [
        sp.WordTokenizer(inputCol="text", outputCol="words"),
        sp.WordIndexer(inputCol="words", outputCol="ids"),
        sp.BagOfWords(inputCol="ids", weighting="tfidf"),
    ]
    sp.tasks.lm(tmp_path / "in.txt", tmp_path / "out", before=stages, text_col="text", keep_col=["features"])
    program = "import sparkprep; problems = sparkprep.loader.verify('out'); assert not problems, problems"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
