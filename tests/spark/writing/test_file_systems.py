"""Commits on file systems other than the local one."""

import pytest
from pyarrow import fs

import sparkprep as sp
from sparkprep.storage import Location

fsspec = pytest.importorskip("fsspec")


@pytest.mark.parametrize("kind", ["subtree", "fsspec"])
def test_a_dataset_is_written_replaced_and_read(spark, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    filesystem = {
        "subtree": lambda: fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()),
        "fsspec": lambda: fs.PyFileSystem(fs.FSSpecHandler(fsspec.filesystem("file"))),
    }[kind]()
    for words in (["a"], ["b", "c"]):
        frame = spark.createDataFrame([(word,) for word in words], "y string").coalesce(1)
        model = sp.LabelIndexerModel(inputCol="y", outputCol="label", vocabulary=sp.Vocabulary(words))
        sp.write(model, frame, "deep/out", ["label"], filesystem=filesystem, overwrite=True)
    data = sp.load("deep/out", filesystem=filesystem)
    assert sorted(data.vocabularies["label"].decode(data.to_arrow()["label"].to_pylist())) == ["b", "c"]
    files = [path.parent.name for path in tmp_path.rglob("*") if path.suffix in (".parquet", ".arrow")]
    assert sorted(files) == ["pipeline", "train"]
    # pyarrow deletes a folder only with its contents, which might be a later run's. So the empty one stays.
    assert not [*tmp_path.glob("deep/out/_staging/*")]


def test_a_store_that_needs_no_folders_is_given_none(tmp_path):
    made = []

    class Handler(fs.FSSpecHandler):
        def create_dir(self, path, recursive):
            made.append(path)

    root = Location.of(tmp_path, fs.PyFileSystem(Handler(fsspec.filesystem("file", auto_mkdir=True))))
    (root / "a/b").write(b"data")
    with pytest.raises(FileNotFoundError):
        (root / "missing").move(root / "c/d")
    assert (tmp_path / "a/b").read_bytes() == b"data" and not made
