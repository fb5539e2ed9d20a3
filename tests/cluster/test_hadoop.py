"""HDFS and YARN, on Hadoop's mini cluster. It runs in a network namespace, whose only interface is loopback."""

import json
import re
import shlex
import subprocess
import sys
import tarfile

import pytest

import sparkprep as sp
from tests.cluster.cases import GROWING, arguments, facts, grown
from tests.cluster.processes import HERE, PATIENCE, ROOT, Driver, Process, environment

pytestmark = pytest.mark.slow
ALONE = 'ip link set lo up && hostname localhost && exec "$@"'


@pytest.fixture(scope="module")
def cluster(services, tmp_path_factory):
    folder, spark = tmp_path_factory.mktemp("hadoop"), services / "spark-4.1/pyspark"
    (folder / "conf").mkdir()
    (folder / "conf/spark-defaults.conf").write_text(
        f"spark.yarn.jars local:{spark}/jars/*\nspark.executor.instances 1\nspark.ui.enabled false\n"
    )
    command = [
        *("unshare", "--map-root-user", "--net", "--uts", "sh", "-c", ALONE, "sh"),
        *("java", "-Xmx1g", "--add-opens=java.base/java.lang=ALL-UNNAMED"),
        *("-cp", f"{services}/jars/minicluster/*:{spark}/jars/*", HERE / "MiniCluster.java"),
    ]
    with Process(folder, command, environment()) as server:
        server.until(lambda: "The cluster is up." in server.log)
        server.inside = ["nsenter", f"--target={server.process.pid}", "--user", "--net", "--uts"]
        server.inside.append("--preserve-credentials")
        server.settings = dict.fromkeys(["HADOOP_CONF_DIR", "SPARK_CONF_DIR"], folder / "conf")
        server.settings["SPARK_HOME"] = spark
        yield server


@pytest.fixture(scope="module")
def new_driver(cluster, services, tmp_path_factory):
    env = environment(PYTHONPATH=f"{services}/spark-4.1:{ROOT}", **cluster.settings)
    return lambda: Driver(
        tmp_path_factory.mktemp("driver"), [*cluster.inside, sys.executable], env, "local[1]"
    )


@pytest.fixture(scope="module")
def driver(new_driver):
    with new_driver() as started:
        yield started


def test_a_task_gives_the_samples_of_local_files_and_takes_an_append(driver, inputs, tmp_path):
    assert driver.call("grown", inputs, "hdfs:///a #1/100%") == grown(inputs, tmp_path)


def test_packed_and_shuffled_samples_go_from_a_glob_to_hdfs(driver, inputs, reference):
    driver.call("upload", inputs / "lines.txt", "hdfs:///globbed/2024/lines.txt")
    task, _, out, *options = arguments("lm-packed", inputs, "hdfs:/packed")
    driver.job(task, "hdfs:///globbed/*/line?.txt", out, *options, "--shuffle")
    assert driver.call("facts", out) == json.loads(json.dumps(facts(reference("lm-packed"))))


def test_a_driver_killed_during_an_overwrite_leaves_the_old_dataset_and_the_job_resumes(
    driver, new_driver, inputs, tmp_path
):
    (task, *options), out = GROWING, "hdfs:///killed"
    driver.job(*arguments("tag", inputs, out))
    old = driver.call("facts", out)
    job = [task, inputs / "rows.csv", out, *options, "--overwrite", "--resume"]
    with new_driver() as doomed:
        doomed.send("job_that_stalls_at_its_commit", ROOT / "jobs" / f"{task}.py", *job[1:])
        doomed.until((doomed.folder / "stalled").exists)
    assert driver.call("facts", out, False) == old
    assert "Resumed a stopped run" in driver.job(*job)
    assert driver.call("facts", out)["train"][0] > 300


def test_hdfs_holds_a_whole_dataset_at_each_step_of_an_overwrite_and_the_later_run_wins(driver):
    assert driver.call("overtaken_at_each_step", "hdfs:///steps") == []


@pytest.fixture(scope="module")
def submit(cluster, bare_python, bundle, tmp_path_factory):
    """Runs the manual's command, in a folder that has the files that it names."""
    folder = tmp_path_factory.mktemp("submit")
    (folder / "jobs").symlink_to(ROOT / "jobs")
    (folder / "sparkprep.zip").write_bytes(bundle.read_bytes())
    (python := folder / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(str(bare_python))} "$@"\n')
    python.chmod(0o755)
    with tarfile.open(folder / "env.tar.gz", "w:gz") as archive:
        archive.add(python, "bin/python")
    (command,) = re.findall(r"```sh\n([^`]*--master yarn[^`]*)```", (ROOT / "docs/clusters.md").read_text())
    env = environment(**cluster.settings)
    env["PATH"] = f"{env['SPARK_HOME']}/bin:{env['PATH']}"

    def run(output):
        line = [*cluster.inside, "sh", "-c", command.replace("hdfs:///out", output)]
        return subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True, timeout=PATIENCE)

    return run


def logs(cluster):
    return "\n".join(file.read_text(errors="replace") for file in cluster.folder.rglob("container_*/std*"))


def test_the_manuals_yarn_command_runs_from_hdfs_to_hdfs(cluster, driver, submit, inputs, tmp_path):
    driver.call("upload", inputs / "lines.txt", "hdfs:///books/lines.txt")
    done = submit("hdfs:///out")
    assert done.returncode == 0, done.stderr[-3000:] + logs(cluster)[-6000:]
    expected = sp.tasks.lm(inputs / "lines.txt", tmp_path / "out").manifest.splits["train"]
    assert driver.call("facts", "hdfs:///out")["train"][:2] == [expected.rows, expected.fingerprint]


def test_in_cluster_mode_a_relative_output_is_refused(cluster, submit):
    assert submit("out").returncode
    assert "out is a relative path" in logs(cluster)
