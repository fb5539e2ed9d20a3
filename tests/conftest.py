import csv
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
# Without its optimizing compiler, a JVM would also cut its cache of compiled code to 48 MB.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"

os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")


def need_java():
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=home and os.path.join(home, "bin")):
        assert not os.environ.get("CI"), "In CI the Spark tests must run, and they need Java."
        pytest.skip("Spark needs Java, and none was found")


@pytest.fixture(scope="session")
def java():
    """For a test that starts Spark itself."""
    need_java()


@pytest.fixture(autouse=True)
def no_spark_unless_asked_for(request, monkeypatch):
    """The session that an earlier test started would make every task run on Spark. One that needs it gets it."""
    if "spark" not in request.fixturenames:
        monkeypatch.setattr("sparkprep.tasks.choice.is_running", lambda: False)
        monkeypatch.setattr(
            "sparkprep.executors.session._started", lambda *_: request.getfixturevalue("spark")
        )


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The one session that all Spark tests share."""
    from pyspark.sql import SparkSession

    need_java()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.extraJavaOptions", QUICK_JVM)
        .config("spark.python.daemon.module", "tests.spark_daemon")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture
def reader():
    """For a reader's source on the local executor."""
    from sparkprep.executors.local import LocalExecutor
    from sparkprep.reading.request import Reader

    with LocalExecutor() as executor:
        yield Reader(executor)


@pytest.fixture(autouse=True)
def nothing_stays_cached(request):
    """Fails the test that leaves a DataFrame cached. Spark would give its rows to a later test's equal plan."""
    session = request.getfixturevalue("spark") if "spark" in request.fixturenames else None
    yield
    if session and is_cached(session):
        session.catalog.clearCache()
        pytest.fail("A DataFrame is still cached in the session that all tests share.")


def is_cached(spark):
    return not spark._jsparkSession.sharedState().cacheManager().isEmpty()


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpora, which is not part of the repository."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the real corpora are not in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def conformance():
    """Reads the recorded cases of a program that sparkprep replaces, less that program's bugs."""
    if not (SHARED / "conformance").is_dir():
        pytest.skip("the recorded cases are not in ../shared/conformance")

    def cases(name):
        with open(SHARED / "conformance" / f"{name}.jsonl", encoding="utf-8") as lines:
            return [case for case in map(json.loads, lines) if "quirk" not in case["tags"]]

    return cases


@pytest.fixture(scope="session")
def sentences(corpora):
    """Real text in four languages, and paragraphs with their line breaks."""
    with open(corpora / "banking77/test.csv", encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)][::4]
    for name in ("eng", "deu", "jpn", "zho"):
        texts += (corpora / f"ntrex/{name}.txt").read_text("utf-8").split("\n")[::8]
    return texts + (corpora / "books/alice.txt").read_text("utf-8").split("\n\n")[::2]


@pytest.fixture(scope="session")
def tweets(corpora):
    """WNUT's sentences as lists of words. Some words are invisible characters, which give BERT no piece."""
    rows = [[]]
    for name in ("train", "dev"):
        for line in (corpora / f"wnut17/{name}.conll").read_text("utf-8").split("\n"):
            if line.strip():
                rows[-1].append(line.split("\t")[0])
            else:
                rows.append([])
    return [row for row in rows if row][::3]


@pytest.fixture(scope="session")
def dialogues(corpora):
    with open(corpora / "chat/sgd_dev.jsonl", encoding="utf-8") as lines:
        return [json.loads(line)["messages"] for line in lines]
