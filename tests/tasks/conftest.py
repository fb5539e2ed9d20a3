from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def file():
    def write(name, *lines):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return name

    return write


@pytest.fixture
def words():
    """A column of a dataset as sorted rows of tokens."""

    def decoded(data, column):
        return sorted(
            (data.vocabularies[column].decode(row) for row in data.to_arrow()[column].to_pylist()), key=str
        )

    return decoded
