import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import sparkprep as sp
from sparkprep.dataset.manifest import read_manifest
from sparkprep.errors import DatasetError, InputError
from sparkprep.formats.files.listing import list_path
from sparkprep.formats.files.selection import choose
from sparkprep.loader import verify
from sparkprep.report import page
from sparkprep.storage import Location

RELEASED = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture
def sealed(tmp_path):
    """A dataset with every kind of file, and an asset that only its plan names."""
    folder = shutil.copytree(RELEASED / "tag", tmp_path / "sealed")
    manifest = read_manifest(Location.of(folder))
    shard = manifest.splits["train"].shards[0]
    (folder / "dropped").mkdir()
    shutil.copy(folder / shard.path, folder / "dropped/part.parquet")
    manifest = replace(manifest, dropped=[replace(shard, path="dropped/part.parquet")])
    (folder / "report.html").write_bytes(page(manifest, {}).encode())
    manifest.columns["labels"] = replace(manifest.columns["labels"], vocabulary=None)
    (folder / "manifest.json").write_bytes(manifest.to_bytes())
    assert verify(folder) == []
    return folder


def test_damage_to_any_file_is_found_and_named(sealed):
    draw = random.Random(0)
    files = sorted(file for file in sealed.rglob("*") if file.is_file())
    assert {file.suffix for file in files} == {".json", ".arrow", ".parquet", ".html"}
    for file in files:
        data = file.read_bytes()
        places = draw.sample([at for at, byte in enumerate(data) if chr(byte).isalnum()], 5)
        flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
        for damaged in (b"", data[: draw.randrange(len(data))], data + b"0", *flipped):
            file.write_bytes(damaged)
            [problem] = verify(sealed)
            assert file.name in problem or "has format" in problem
        file.unlink()
        assert bool(verify(sealed)) == (file.name != "report.html")
        file.write_bytes(data)


def alterations(value, draw):
    """Copies of a JSON value, each with one field changed, removed or added."""
    if isinstance(value, dict):
        yield value | {"other": 1}
        for key in value:
            yield {name: each for name, each in value.items() if name != key}
            yield from (value | {key: each} for each in alterations(value[key], draw))
    elif isinstance(value, list):
        yield value[1:] if value else [0]
        for at in draw.sample(range(len(value)), min(2, len(value))):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in alterations(value[at], draw))
    else:
        yield value + "x" if isinstance(value, str) else (value or 0) + draw.randrange(1, 9)


def test_a_change_to_any_field_of_the_manifest_is_refused(sealed):
    file = sealed / "manifest.json"
    data = json.loads(file.read_text())
    reordered = data | {"columns": dict(reversed(data["columns"].items()))}
    altered = [*alterations(data, random.Random(0)), reordered]
    assert len(altered) > 200
    for each in altered:
        file.write_text(json.dumps(each))
        assert len(verify(sealed)) == 1
        for opens in (sp.load, sp.load_pipeline):
            with pytest.raises(DatasetError, match=r"manifest\.json (was altered|is damaged)|has format"):
                opens(sealed)
    with pytest.raises(InputError, match="was altered"):
        choose([list_path(str(sealed))], None, "sealed")


def test_other_spacing_and_line_ends_are_no_damage(sealed):
    file = sealed / "manifest.json"
    file.write_bytes(json.dumps(json.loads(file.read_text()), indent=4).replace("\n", "\r\n").encode())
    assert verify(sealed) == []


@pytest.mark.parametrize("name", ["dropped/old.parquet", "validation/old.parquet"])
def test_a_stray_shard_is_found_in_any_folder(sealed, name):
    (Location.of(sealed) / name).write(b"")
    [problem] = verify(sealed)
    assert f"{name} is not in the manifest" in problem
