"""What keeps a cluster's run sound, and can be checked with no JVM."""

import json
import shutil
import subprocess
import zipfile

import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from sparkprep.tasks.path_checks import check_apart
from tests.cluster.processes import ROOT


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("in", "in/out"),
        ("in/", "./in/../in/a/b"),
        ("link", "in/out"),
        ("*", "out"),
        ("in/**/*.json", "in/out"),
    ],
)
def test_an_output_inside_the_input_is_refused(tmp_path, monkeypatch, source, output):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "link").symlink_to("in")
    with pytest.raises(sp.ParameterError, match="lies inside the input"):
        sp.tasks.lm(source, output)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", "link"]


def test_an_input_inside_the_output_is_refused_whatever_names_it(tmp_path):
    out = tmp_path / "out"
    for data, options in (
        (out / "train", {}),
        ("a.en", {"test": out / "b"}),
        ("a.en", {"target": out / "b"}),
    ):
        with pytest.raises(sp.ParameterError, match="lies inside the output"):
            sp.tasks.seq2seq(data, out, overwrite=True, **options)


def test_an_output_beside_the_input_is_allowed():
    for source, output in (("in", "input"), ("in/*.txt", "in/out"), ("s3://a/in", "s3://b/in/out")):
        assert check_apart(source, output) is None
    with pytest.raises(sp.ParameterError, match=r"inside the input s3a://a/in\b"):
        check_apart("s3a://key:secret@a/in", "s3://a/in/out?region=x")


def test_the_bundle_is_pure_python_and_must_be_a_zip_file(bundle, tmp_path):
    names = zipfile.ZipFile(bundle).namelist()
    assert "sparkprep/report/templates/page.html" in names
    assert not [name for name in names if name.endswith((".so", ".pyd", ".pyc"))]
    result = CliRunner().invoke(main, ["bundle", str(tmp_path / "a.tar")])
    assert result.exit_code == 2 and ".zip" in result.output


@pytest.mark.slow
def test_the_bundle_has_all_that_any_module_imports(bundle, bare_python, spark_home):
    script = """
import importlib, pkgutil, sparkprep
for module in pkgutil.walk_packages(sparkprep.__path__, "sparkprep."):
    if module.name.rpartition(".")[2] not in "__main__ conftest keras loops tensors testing torch trainer trl".split():
        importlib.import_module(module.name)
print(sparkprep.__file__)
"""
    path = ":".join(map(str, [bundle, *spark_home.glob("python/lib/*.zip")]))
    done = subprocess.run(
        [bare_python, "-c", script],
        env={"PYTHONPATH": path},
        cwd=bundle.parent,
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(bundle)), done.stderr


@pytest.mark.skipif(
    not shutil.which("docker-compose"), reason="docker-compose is not on PATH: see .ci/services"
)
def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    command = ["docker-compose", "--file", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"]
    assert set(services) == {"master", "worker-1", "worker-2", "jupyter"}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
