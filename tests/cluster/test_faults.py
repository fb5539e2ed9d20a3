"""Faults around a real driver. tests/dataset/test_commit.py has one at each step of the commit."""

import shutil
import subprocess

import pytest

from sparkprep.loader import verify
from tests.cluster.cases import arguments, facts
from tests.cluster.processes import local_driver

pytestmark = pytest.mark.slow


class TestWithTheDefaultMaster:
    """In this order: the last test ends the driver."""

    @pytest.fixture(scope="class")
    @staticmethod
    def driver(tmp_path_factory):
        with local_driver(tmp_path_factory.mktemp("default")) as started:
            yield started

    def test_a_killed_worker_is_replaced(self, driver, inputs, reference, previous, tmp_path):
        task, reply = driver.pause(tmp_path, inputs / "lines.txt", previous, reference("lm"))
        assert task in driver.family() and driver.hosts() == {"127.0.0.1"}
        task.kill()
        assert reply() == "done"
        assert facts(previous) == facts(reference("lm"))

    def test_of_two_runs_the_later_wins(self, driver, local, inputs, reference, previous, tmp_path):
        _, reply = driver.pause(tmp_path, inputs / "lines.txt", previous, reference("lm"))
        local.job(*arguments("seq2seq", inputs, previous), "--overwrite")
        (tmp_path / "go").touch()
        assert "A later run has taken over" in reply()
        assert facts(previous) == facts(reference("seq2seq"))

    def test_a_killed_driver_leaves_the_previous_dataset_and_the_next_run_cleans_up(
        self, driver, local, inputs, reference, previous, tmp_path
    ):
        driver.pause(tmp_path, inputs / "lines.txt", previous, reference("lm"))
        driver.kill()
        assert [*previous.glob("_staging/*/*/*.parquet")] and verify(previous) == []
        assert (previous / "manifest.json").read_bytes() == (reference("tag") / "manifest.json").read_bytes()
        local.job(*arguments("lm", inputs, previous), "--overwrite")
        assert facts(previous) == facts(reference("lm"))


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path]).returncode:
        pytest.skip("only root can mount a small disk")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_keeps_the_previous_dataset(small_disk, local, inputs, reference, previous):
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - (96 << 10)))
    printed = local.job(*arguments("lm", inputs, previous), "--overwrite", status=2)
    assert "No space left on device" in printed
    assert facts(previous) == facts(reference("tag"))


@pytest.mark.parametrize("io", ["arrow", "spark"])
def test_an_input_that_changes_between_fit_and_write_is_refused(
    local, inputs, reference, previous, tmp_path, io
):
    source = shutil.copy(inputs / "a.txt", tmp_path)
    message = local.call("change_between_fit_and_write", source, previous, io)
    assert "a.txt changed while it was in use" in message
    assert facts(previous) == facts(reference("tag"))
