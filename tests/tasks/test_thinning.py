"""--prefer, --repeated-lines, --cap and --by."""

import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep import report, tasks
from tests.tasks.stopping import facts, texts

TEXTS = texts()[:240]
FOOTER = "Write to ana@example.org for a licence"


@pytest.fixture
def rows(file):
    return lambda name, *records: file(name, *map(json.dumps, records))


def column(data, name):
    return sorted(data.to_arrow()[name].to_pylist())


@pytest.mark.parametrize("option", ["dedupe", pytest.param("near_dedupe", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("values", "best"),
    [
        ([None, -1.5, -0.5, -0.5], 2),
        (["9", "10", "", "nan"], 1),
        (["2024-01-02", "2024-01-02T03:00:00+02:00", "2024-01-02 02:00:00"], 2),
        ([None, None], 0),
    ],
)
def test_the_best_copy_stays(rows, option, values, best):
    rows("a.jsonl", *({"id": n, "text": TEXTS[0], "score": value} for n, value in enumerate(values)))
    data = tasks.curate("a.jsonl", "out", prefer="score", keep_col="id", **{option: True})
    assert data.to_arrow().to_pylist() == [{"text": TEXTS[0], "id": best}]


def test_a_preference_that_is_no_number_names_its_row(file):
    with pytest.raises(sp.InputError, match=r"line 3: .*--prefer"):
        tasks.curate(file("a.csv", "text,score", "a,1", "b,high"), "out", dedupe=True, prefer="score")


def test_an_appended_copy_never_displaces_an_old_one(rows):
    options = {"dedupe": True, "near_dedupe": True, "prefer": "score", "append": True}
    tasks.curate(
        rows("a.jsonl", {"text": TEXTS[0], "score": None}, {"text": "b", "score": 0}), "out", **options
    )
    rows("b.jsonl", *({"text": text, "score": 9} for text in (TEXTS[0], f"{TEXTS[0]} more", "c")))
    assert column(tasks.curate("b.jsonl", "out", append=True), "text") == ["b", "c", TEXTS[0]]


def test_repeated_lines_go_but_code_and_structure_stay(rows):
    stays = "\n## How to use it\n---\nReferences\n```\nrun the tool now\n```\n| a b | c d |\n"
    pages = [f"Home | About us | Shop\n\n{text}{stays}{text}\r\n {FOOTER}" for text in TEXTS[:3]]
    programs = [f"# Keep this comment here\nimport os\nx = f({n})\nprint(x)" for n in range(3)]
    twice = [f"{text}\nOnly two have this\nOnly two have this" for text in TEXTS[3:5]]
    rows("a.jsonl", *({"text": text} for text in [*pages, *programs, *twice, FOOTER, None]))
    data = tasks.curate("a.jsonl", "out", repeated_lines=3, mask_pii=True, partitions=3)
    left = [f"{text}{stays}{text}" for text in TEXTS[:3]]
    assert column(data, "text") == sorted([*left, *programs, *twice])
    assert data.ledger.rows_dropped == {"repeated_line": 1, "null_text": 1}
    assert data.ledger.noted("repeated_lines") == 6
    masked = "Write to [EMAIL] for a licence"
    assert data.ledger.noted("repeated_line_characters") == 3 * len(
        f"Home | About us | Shop\n\n\r\n {masked}"
    )
    page = Path("out/report.html").read_text()
    assert f'{masked}</bdi></td><td class="n">4<' in page and "ana@" not in page


def test_copies_are_dropped_before_and_after_lines_are_counted(rows):
    pages = [*[TEXTS[0]] * 3, *(f"{text}\n{FOOTER}" for text in TEXTS[:3])]
    data = tasks.curate(
        rows("a.jsonl", *({"text": t} for t in pages)),
        "out",
        repeated_lines=3,
        dedupe=True,
        save_dropped=True,
    )
    assert column(data, "text") == sorted(TEXTS[:3])
    assert pq.read_table("out/dropped")["kept_offset"].to_pylist() == [0, 0, 0]


def test_old_documents_count_for_appended_lines_and_requests_keep_theirs(rows):
    pages = [{"text": f"{text}\n{FOOTER}"} for text in TEXTS[:3]]
    tasks.curate(rows("a.jsonl", *pages[:2]), "out", repeated_lines=3)
    data = tasks.curate(rows("b.jsonl", pages[2]), "out", append=True)
    assert column(data, "text") == sorted([pages[0]["text"], pages[1]["text"], TEXTS[2]])
    assert not sp.load_pipeline("out").steps


@pytest.mark.slow
def test_a_cap_is_exact_and_depends_only_on_the_seed(rows, monkeypatch):
    monkeypatch.setattr("sparkprep.spark.stages.repetition._BUCKET_BITS", 2)
    monkeypatch.setattr("sparkprep.executors.local.BATCH_BYTES", 100)
    sites = ["big"] * 200 + ["exact"] * 7 + ["small"] * 3 + [None] * 30
    rows("a.jsonl", *({"text": text, "site": site} for text, site in zip(TEXTS, sites, strict=True)))
    for folder, seed, partitions in (("one", 0, 1), ("many", 0, 5), ("other", 1, 1)):
        data = tasks.curate("a.jsonl", folder, cap={"site": 7}, seed=seed, partitions=partitions)
        assert Counter(data.to_arrow()["site"].to_pylist()) == {"big": 7, "exact": 7, "small": 3, None: 30}
    assert facts("one") == facts("many") and sp.load("one").fingerprint != sp.load("other").fingerprint
    rows("b.jsonl", *({"text": f"new {n}", "site": site} for n in range(9) for site in ("big", "small")))
    data = tasks.curate("b.jsonl", "one", append=True)
    assert Counter(data.to_arrow()["site"].to_pylist()) == {"big": 7, "exact": 7, "small": 7, None: 30}


def test_a_named_column_is_not_stored_and_may_have_the_name_of_one_that_is(rows):
    rows("a.jsonl", *({"text": text, "label": "ab"[n % 2], "length": 1} for n, text in enumerate(TEXTS[:9])))
    rows("held.jsonl", *({"text": text, "label": "a"} for text in TEXTS[9:14]))
    options = {"cap": "label=2", "by": "Length", "prefer": "length", "dedupe": True}
    data = tasks.classify("a.jsonl", "out", test="held.jsonl", **options)
    assert column(data, "label") == [0, 0, 1, 1] and len(sp.load("out", "test")) == 5
    assert list(data.columns) == ["input_ids", "length", "label"]
    by = data.manifest.findings["by"]
    assert by["values"]["1"]["rows_dropped"] == {"capped": 5} and by["missing"]["rows_kept"] == 5


def test_each_value_has_its_ledger_and_the_rest_share_one(rows, monkeypatch):
    monkeypatch.setattr("sparkprep.corpus.breakdown.MOST_VALUES", 2)
    pairs = [
        ("aa", "x"),
        ("aa", "x"),
        (None, "x"),
        ("b", "y"),
        ("c", "z"),
        ("ddd", "a@example.org"),
        ("e", None),
    ]
    rows("a.jsonl", *({"text": text, "site": site} for text, site in pairs))
    for folder, partitions in (("out", 1), ("many", 4)):
        data = tasks.curate("a.jsonl", folder, by="site", dedupe=True, mask_pii=True, partitions=partitions)
    by = data.manifest.findings["by"]
    assert facts("out") == facts("many") and set(by["values"]) == {"x", "[EMAIL]"}
    assert sp.Ledger(**by["values"]["x"]) == sp.Ledger(
        3,
        1,
        {"duplicate": 1, "null_text": 1},
        characters_read=4,
        characters_kept=2,
        characters_dropped={"duplicate": 2},
    )
    assert (by["others"]["rows_read"], by["missing"]["rows_read"]) == (2, 1)
    assert "1 duplicate, 1 null text" in report.summary(data.manifest, "out")
    assert "(others)" in Path("out/report.html").read_text()
    rows("b.jsonl", *({"text": text, "site": site} for text, site in zip("fghi", "yyyx", strict=True)))
    by = tasks.curate("b.jsonl", "out", append=True).manifest.findings["by"]
    assert (by["others"]["rows_read"], by["values"]["x"]["rows_read"], len(by["values"])) == (5, 4, 2)


def test_an_earlier_stage_may_make_the_column(rows):
    rows("a.jsonl", *({"text": TEXTS[n // 2], "n": n} for n in range(6)))
    made = sp.NumberParser(inputCol="n", outputCol="score")
    options = {"dedupe": True, "prefer": "score", "by": "score", "cap": "score=1"}
    data = tasks.lm("a.jsonl", "out", before=[made], pack="concat", **options)
    values = data.manifest.findings["by"]["values"]
    assert [value for value in sorted(values) if values[value]["rows_kept"]] == ["1", "3", "5"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefer": "site"}, "--dedupe or --near-dedupe"),
        ({"cap": "site"}, "COL=N"),
        ({"cap": "site=0"}, "COL=N"),
        ({"by": "sight"}, "no column 'sight'"),
        ({"by": "tags"}, "--by: column 'tags' holds array"),
        ({"cap": "tags=1"}, "column 'tags' holds array"),
        ({"repeated_lines": 2, "text_col": ["text", "site"]}, "one column of text"),
    ],
)
def test_a_wrong_option_is_refused(rows, options, message):
    with pytest.raises(sp.ParameterError, match=message):
        tasks.curate(rows("a.jsonl", {"text": "a", "site": "b", "tags": ["c"]}), "out", **options)


def test_tagged_sentences_bring_the_named_columns(rows):
    rows("a.jsonl", *({"tokens": [f"w{n}"], "tags": ["O"], "meta": {"site": "ab"[n % 2]}} for n in range(6)))
    data = tasks.tag("a.jsonl", "out", cap="meta.site=1", by="meta.site")
    assert len(data) == 2 and data.manifest.findings["by"]["values"]["a"]["rows_dropped"] == {"capped": 2}


def test_copies_of_one_text_do_not_make_its_lines_repeated(rows):
    page = {"text": "The river rose all through the night.\nNobody in the village was hurt."}
    data = tasks.curate(rows("a.jsonl", page, page, page), "out", repeated_lines=2)
    assert data.to_arrow()["text"].to_pylist() == [page["text"]] * 3
