import pyarrow as pa

from sparkprep.formats.csv import MAX_COLUMNS, Delimited
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.reading import FileReading


def test_the_widest_file_is_read_with_all_its_names_alike(tmp_path):
    """Work that grew with the square of the columns would take minutes here."""
    path = tmp_path / "wide.csv"
    path.write_text(
        ",".join(['"a ""b"""'] * MAX_COLUMNS) + "\n" + ",".join(map(str, range(MAX_COLUMNS))) + "\n"
    )
    parser = Delimited.of([file := TextFile.of(str(path))])
    reading = FileReading(parser, parser.schema.names)
    assert reading.schema.names[:MAX_COLUMNS] == ['a "b"', *(f'a "b"_{n}' for n in range(2, MAX_COLUMNS + 1))]
    table = pa.Table.from_batches(reading.select(['a "b"_10000']).batches([(file, 0, None)]))
    assert table[0].to_pylist() == ["9999"]
