import ast
import json
import re
from dataclasses import replace

import pytest

import sparkprep as sp
from sparkprep import Finding, report
from sparkprep.analysis.findings import findings
from sparkprep.dataset.manifest import MANIFEST, Manifest, Shard, read_manifest
from sparkprep.finding import CODES
from sparkprep.formats.seals import seal
from sparkprep.storage import Location
from tests.conftest import ROOT
from tests.report.support import classified

FULL = [("a b c d e f g h", "x"), ("h g f e d c b a", "y")]
SKIPPED = Finding("skipped", "serious", "2 files such as `a` were skipped.", "Pass `--format`.", 2)
UNUSED = Finding("unused", "note", "A column was not read.")


def stored(folder, manifest):
    """The manifest in a folder, without the columns, whose vocabularies would need files."""
    folder.mkdir()
    splits = {n: replace(s, shards=[Shard("unread", s.rows, 0, "", "")]) for n, s in manifest.splits.items()}
    (folder / MANIFEST).write_bytes(replace(manifest, columns={}, splits=splits).to_bytes())
    return folder


def test_the_manual_lists_the_codes_that_the_package_gives():
    calls = [
        node
        for file in (ROOT / "sparkprep").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in ("Finding", "serious", "note")
        and node.args
    ]
    codes = {"word_drift", "label_drift", "length_drift", "fewer_rows"}  # These are given by a variable.
    for code in (call.args[0] for call in calls):
        choices = [code.body, code.orelse] if isinstance(code, ast.IfExp) else [code]
        codes |= {each.value for each in choices if isinstance(each, ast.Constant)}
    section = (ROOT / "docs/report.md").read_text("utf-8").split("### Finding codes")[1].split("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert sorted(re.findall(r"`([a-z_]+)`", " ".join(cells))) == sorted(codes)
    of_a_run = {"resumed", "finished", "appended", "new_rows", "report_failed", "tracking_failed"}
    assert set(CODES) == codes - of_a_run - {"unclassified"}


def test_dropped_unknown_and_overlap_are_shares():
    manifest, _ = classified(
        FULL * 4 + [("a " * 9, "x")] * 2, too_long="drop", test=[("a b c d e f g z", "x")] * 10
    )
    overlap = [{"splits": ["train", "test"], "texts": 2}]
    found = findings(replace(manifest, findings={"overlap": overlap}))
    assert {each.code: each.value for each in found} == {"dropped": 0.1, "unknown": 0.125, "overlap": 0.25}


def test_warnings_and_notes_follow_what_was_reported():
    manifest = Manifest({}, {}, reported=[UNUSED, SKIPPED], findings={"unused": ["id"]})
    assert manifest.warnings == [SKIPPED.message]
    assert manifest.findings == {"unused": ["id"], "notes": [UNUSED.message]}
    cleared = replace(manifest, reported=[])
    assert (cleared.warnings, cleared.findings) == ([], {"unused": ["id"]})
    assert manifest.findings["notes"] == [UNUSED.message]


def test_a_manifest_stores_whole_findings_beside_its_warnings(tmp_path):
    folder = stored(tmp_path / "a", Manifest({}, {}, reported=[UNUSED, SKIPPED]))
    data = json.loads((folder / MANIFEST).read_bytes())
    assert (data["format"], data["warnings"]) == (1, [SKIPPED.message])
    assert data["findings"] == {"notes": [UNUSED.message]}
    assert read_manifest(Location.of(folder)).reported == [UNUSED, SKIPPED]


def test_the_warnings_and_notes_of_an_earlier_release_are_unclassified(tmp_path):
    file = stored(tmp_path / "a", Manifest({}, {}, reported=[UNUSED, SKIPPED])) / MANIFEST
    data = json.loads(file.read_bytes())
    del data["reported"]
    file.write_text(json.dumps(data))
    with pytest.raises(sp.DatasetError, match="was altered"):
        read_manifest(Location.of(file.parent))
    file.write_text(json.dumps(seal(data)))
    assert read_manifest(Location.of(file.parent)).reported == [
        Finding("unclassified", "serious", SKIPPED.message),
        Finding("unclassified", "note", UNUSED.message),
    ]


def test_a_dataset_returns_the_findings_of_all_its_parts_with_the_serious_first(tmp_path):
    cut = stored(tmp_path / "cut", replace(classified(FULL, 4)[0], reported=[UNUSED]))
    other = stored(tmp_path / "other", replace(classified(FULL)[0], reported=[SKIPPED]))
    truncated, unused = sp.load(cut).findings
    assert (truncated.code, truncated.severity, truncated.value, unused) == (
        "truncated",
        "serious",
        1,
        UNUSED,
    )
    assert sp.load([cut, other]).findings == sp.mix([cut, other]).findings == [truncated, SKIPPED, UNUSED]


def test_the_summary_shows_a_reported_finding_with_its_remedy():
    summary = report.summary(replace(classified(FULL)[0], reported=[SKIPPED]), "out")
    assert "  ! 2 files such as 'a' were skipped.\n    Pass --format.\n" in summary
