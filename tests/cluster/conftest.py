import os
import re
import shutil
import subprocess
import sys
import venv
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner

from sparkprep.cli import main
from sparkprep.storage import Location
from tests.cluster.cases import CASES, arguments, write_inputs
from tests.cluster.processes import local_driver

# What a cluster's Python has: Spark's own needs, what those import, and the one compiled extra.
INSTALLED = ("numpy", "pandas", "pyarrow", "python-dateutil", "pytz", "six", "tzdata", "tokenizers")


@pytest.fixture(scope="session", autouse=True)
def with_java(java):
    """These tests start Spark in other processes."""


@pytest.fixture(autouse=True)
def no_default_store(monkeypatch):
    """A URL that lost its query would send the client to the provider's own address, for other credentials."""
    of = Location.of

    def checked(path, filesystem=None):
        assert not isinstance(path, str) or not re.fullmatch(r"(s3|abfs)://(?!.*\?\w+=).*", path), path
        return of(path, filesystem)

    monkeypatch.setattr(Location, "of", checked)


@pytest.fixture(scope="session")
def services():
    if not os.environ.get("SPARKPREP_SERVICES"):
        pytest.skip("SPARKPREP_SERVICES does not name a folder that .ci/services has filled")
    return Path(os.environ["SPARKPREP_SERVICES"])


@pytest.fixture(scope="session")
def spark_home():
    import pyspark

    return Path(pyspark.__file__).parent


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """A Python without sparkprep, click, rich or jinja2."""
    folder = tmp_path_factory.mktemp("python")
    venv.create(folder, symlinks=True)
    packages = folder / "lib/python{}.{}/site-packages".format(*sys.version_info)
    for name in INSTALLED:
        with suppress(metadata.PackageNotFoundError):
            found = metadata.distribution(name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                (packages / top).symlink_to(found.locate_file(top))
    python = folder / "bin/python"
    assert subprocess.run([python, "-I", "-c", "import sparkprep"], capture_output=True).returncode
    return python


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "sparkprep.zip"
    assert CliRunner().invoke(main, ["bundle", str(path)]).exit_code == 0
    return path


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture(params=CASES)
def case(request):
    if "--tokenizer" in CASES[request.param]:
        pytest.importorskip("tokenizers")
    return request.param


@pytest.fixture(scope="package")
def local(tmp_path_factory):
    with local_driver(tmp_path_factory.mktemp("local"), "local[1]") as driver:
        yield driver


@pytest.fixture(scope="package")
def reference(local, inputs, tmp_path_factory):
    """Gives the dataset that local[1] makes of a case."""
    folder = tmp_path_factory.mktemp("reference")

    @cache
    def made(case):
        if case.endswith("-spark"):
            return made(case.removesuffix("-spark"))
        local.job(*arguments(case, inputs, folder / case))
        return folder / case

    return made


@pytest.fixture
def previous(reference, tmp_path):
    """An output that holds another task's dataset."""
    return shutil.copytree(reference("tag"), tmp_path / "out")
