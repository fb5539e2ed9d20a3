import re
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from sparkprep.dataset.manifest import Manifest
from sparkprep.report.inspection import Search
from tests.tokenizers.support import BERT, GPT2, T5, ours

LINES = [f"Line {number}, of {'Many' if number % 3 else 'few'} words." for number in range(1, 41)]


@pytest.fixture(scope="module")
def dataset(spark, tmp_path_factory):
    """Its rows take 256 KiB for every eight, so they fill several row groups."""
    folder = tmp_path_factory.mktemp("inspected")
    (folder / "in.txt").write_text("\n".join([*LINES, LINES[1], LINES[4]]))
    options = {"keep_col": ["_file", "_offset"], "dedupe": True, "save_dropped": True, "lowercase": True}
    sp.tasks.lm(folder / "in.txt", folder / "out", length=4000, partitions=1, **options)
    return folder / "out"


def inspect(dataset, *arguments, status=0):
    result = CliRunner().invoke(main, ["inspect", *map(str, [dataset, *arguments])], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def shown(output):
    """Each sample's number, with the number of its line."""
    return [(int(a), int(b)) for a, b in re.findall(r"Sample (\d+)\n.*<BOS> line (\d+)", output)]


def test_a_row_is_found_by_its_number_and_shows_its_source(dataset):
    every = shown(inspect(dataset, "--rows", 99))
    assert [number for number, _ in every] == sorted(line for _, line in every) == list(range(1, 41))
    for number, line in (every[0], every[7], every[8], every[-1]):
        output = inspect(dataset, "--row", number)
        assert shown(output) == [(number, line)]
        offset = sum(len(each) + 1 for each in LINES[: line - 1])
        assert re.search(rf"source +in.txt, offset {offset}\n", output)
    assert shown(inspect(dataset, "--row", 7, "--rows", 12)) == every[6:18]
    assert "has 40 samples" in inspect(dataset, "--row", 41, status=2)


def test_grep_finds_text_in_the_tokens(dataset):
    few = [pair for pair in shown(inspect(dataset, "--rows", 99)) if pair[1] % 3 == 0]
    assert shown(inspect(dataset, "--grep", ", OF few words.", "--rows", 99)) == few
    assert shown(inspect(dataset, "--grep", "few", "--row", few[4][0] + 1)) == few[5:8]
    for absent in ("offew", "<PAD>", ".*"):
        assert inspect(dataset, "--grep", absent).startswith("No sample of train holds")


def test_dropped_rows_show_their_source_and_the_row_that_stayed(dataset):
    output = inspect(dataset, "--dropped", "duplicate")
    assert "dropped 2 rows as duplicate" in output and LINES[1] in output and LINES[4] in output
    assert f"kept row  in.txt, offset {len(LINES[0]) + 1}, in train" in output
    output = inspect(dataset, "--dropped", "duplicate", "--grep", "line 5")
    assert LINES[1] not in output and LINES[4] in output
    assert "The reasons are: duplicate." in inspect(dataset, "--dropped", "language", status=2)


def test_dropped_rows_that_were_not_saved_get_the_way_out(dataset, tmp_path):
    manifest = Path(shutil.copytree(dataset, tmp_path / "copy"), "manifest.json")
    manifest.write_bytes(replace(sp.load(dataset).manifest, dropped=[]).to_bytes())
    assert "--save-dropped" in inspect(manifest.parent, "--dropped", "duplicate", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("model", [GPT2, BERT, T5])
def test_search_joins_a_models_pieces(model):
    pytest.importorskip("tokenizers")
    ids = ours(model).encode(pa.array(["Zwölf unsurprisingly odd cats.", "Zwölf surprises", ""])).to_arrow()
    columns = {"input_ids": sp.Column(ids.type, "ids", ours(model))}
    search = Search("ZWÖLF unsurprisingly", Manifest(columns, {}), columns)
    assert search(pa.table({"input_ids": ids})).tolist() == [True, False, False]


def test_search_looks_inside_lists_and_structs():
    rows = pa.table({"turns": [[{"say": "no"}, {"say": "A cat"}], None, [{"say": None}], [{"say": "cat"}]]})
    assert Search("a cat", Manifest({}, {}), {})(rows).tolist() == [True, False, False, False]
