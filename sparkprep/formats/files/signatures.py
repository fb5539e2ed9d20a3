"""What a file that cannot be read really is, by its first bytes, so that the advice fits."""

import re

UNPACK = "Unpack it, and name the folder or the file that comes out"

_SIGNATURES = {
    rb"\x1f\x8b": ("compressed with gzip", "End its name in .gz"),
    rb"BZh\d1AY&SY": ("compressed with bz2", "End its name in .bz2"),
    rb"\xfd7zXZ\x00": ("compressed with xz", "End its name in .xz"),
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", "End its name in .zst"),
    rb"\x04\x22\x4d\x18": ("compressed with lz4", "End its name in .lz4"),
    rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\x00 ]": ("an archive", UNPACK),
    rb"PAR1\x15": ("a Parquet file", "Pass --format parquet"),
    rb"ARROW1\x00|\xff\xff\xff\xff...\x00": ("an Arrow file", "Pass --format arrow"),
    # Early models have no mark. They open with their settings: width, window, epochs and so on.
    rb"\xba\x16\x4f\x2f|..\x00\x00(.\x00\x00\x00){5}[\x01-\x04]\x00\x00\x00[\x01-\x03]\x00\x00\x00": (
        "a fastText model",
        "Use the .vec file that comes with it",
    ),
    rb"\x80[\x02-\x05]": (
        "a pickle, which is never loaded",
        "Export it as text: in gensim, with save_word2vec_format",
    ),
    rb"\x93NUMPY": ("a NumPy array", "Export it as text"),
    rb"%PDF-\d": ("a PDF document", "Save it as text"),
}


def identify(head: bytes) -> tuple[str, str] | None:
    """What the file is and the way out, if it is something other than text.

    >>> identify(b"\\x1f\\x8b\\x08"), identify(b"plain")
    (('compressed with gzip', 'End its name in .gz'), None)
    """
    return next((found for mark, found in _SIGNATURES.items() if re.match(mark, head, re.DOTALL)), None)
