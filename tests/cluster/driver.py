"""A Spark application that runs the functions below on request, so that many tests share one start.

It needs no more than a job does. Requests and replies are files in its working folder.
"""

import io
import itertools
import json
import os
import runpy
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path

import sparkprep as sp
from sparkprep.dataset.staging import Staging
from sparkprep.executors.session import session
from sparkprep.reading.source import RowSource
from sparkprep.storage import Location


def job(*arguments):
    sys.argv, printed = list(arguments), io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as ended:
        return ended.code, printed.getvalue()


def job_that_stalls_at_its_commit(*arguments):
    """It stops with the new shards in place, just before it replaces the manifest."""

    def stall(staging):
        Path("stalled").touch()
        time.sleep(3600)

    Staging.commit = stall
    job(*arguments)


def upload(file, target):
    Location.of(target).write(Path(file).read_bytes())


def facts(*arguments):
    return import_module("tests.cluster.cases").facts(*arguments)


def grown(*arguments):
    return import_module("tests.cluster.cases").grown(*arguments)


def overtaken_at_each_step(url):
    return import_module("tests.dataset.test_commit").overtaken_through_hadoop(url)


def command(*arguments):
    from click.testing import CliRunner

    from sparkprep.cli import main

    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return result.exit_code, result.output


def sql(*statements):
    """The rows of the last one."""
    return [[list(row) for row in session().sql(each).collect()] for each in statements][-1]


def job_beside_a_writer(statement, *arguments):
    """The statement runs again before each pass."""
    from unittest.mock import patch

    from sparkprep.corpus.branches import Branch

    def source(*given, read=Branch.source, **named):
        sql(statement)
        return read(*given, **named)

    with patch.object(Branch, "source", source):
        return job(*arguments)


def settings(*names):
    return [session().conf.get(name, None) for name in names]


def origins():
    """Where the driver and an executor import sparkprep from."""

    def origin(batches):
        import pyarrow as pa

        yield pa.RecordBatch.from_pydict({"file": [sp.__file__ for _ in batches]})

    return sp.__file__, session().range(1).mapInArrow(origin, "file string").first().file


def paused_write(gate, source, output, pipeline):
    """The task lm, whose last task stops in mid-shard, on its first attempt, until `gate` has the file "go"."""

    def pausing(batches):
        from pyspark import TaskContext

        task = TaskContext.get()
        for batch in batches:
            yield batch.slice(0, batch.num_rows - 1)
            if (task.partitionId(), task.attemptNumber()) == (3, 0):
                Path(gate, "draft").write_text(str(os.getpid()))
                Path(gate, "draft").rename(Path(gate, "paused"))
                while not Path(gate, "go").exists():
                    time.sleep(0.05)
            while task.partitionId() == 3 and not Path(gate, "paused").exists():
                time.sleep(0.05)  # A speculative twin must not end the job before a slow first attempt stops.
            yield batch.slice(batch.num_rows - 1)

    read = RowSource.of(sp.read(session(), source, partitions=4))
    rows = read.then(pausing, read.schema).for_user()
    try:
        sp.tasks.lm(rows, output, pipeline=pipeline, overwrite=True)
    except sp.SparkPrepError as error:
        return str(error)
    return "done"


def change_between_fit_and_write(source, output, io):
    rows = sp.read(session(), source, io=io)
    model = sp.fit([sp.WordTokenizer(inputCol="text", outputCol="words"), indexer()], rows)
    with open(source, "a") as file:
        file.write("one more line\n")
    try:
        sp.write(model, rows, output, ["ids"], overwrite=True)
    except sp.SparkPrepError as error:
        return str(error)
    return "done"


def indexer():
    return sp.WordIndexer(inputCol="words", outputCol="ids")


def notebook(source, folder):
    """Stock fit, transform, save and load, and then a write."""
    from pyspark.ml import Pipeline, PipelineModel

    rows = session().read.text(source).toDF("text")
    shaper = sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=8)
    model = Pipeline(stages=[sp.WordTokenizer(inputCol="text", outputCol="words"), indexer(), shaper]).fit(
        rows
    )
    for _ in range(2):
        model.write().overwrite().save(f"{folder}/model")
        model.stages[1].write().overwrite().save(f"{folder}/stage")
    loaded = PipelineModel.load(f"{folder}/model")
    assert sp.WordIndexerModel.load(f"{folder}/stage").vocabulary == model.stages[1].vocabulary
    sp.write(loaded, rows, f"{folder}/out", ["input_ids"])
    return sorted(row.input_ids for row in loaded.transform(rows).select("input_ids").collect())


def large_asset(folder):
    """Look up two rows of a matrix of 160 MB, whose row i is all i, by `transform` and by `write`."""
    import numpy as np

    matrix = np.repeat(np.arange(400_000, dtype=np.float32), 100).reshape(-1, 100)
    stage = sp.EmbeddingLookup(inputCol="ids", outputCol="vectors", vectors=sp.Vectors(matrix))
    rows = session().sql("select array(7, 399999) as ids")
    sp.write(stage, rows, folder, ["vectors"])
    return stage.transform(rows).first().vectors


if __name__ == "__main__":
    session(*sys.argv[1:])
    parent = os.getppid()
    for number in itertools.count(1):
        while not (request := Path(f"request-{number}")).exists():
            if os.getppid() != parent:
                sys.exit()
            time.sleep(0.05)
        name, arguments = json.loads(request.read_text())
        Path("answer").write_text(json.dumps(globals()[name](*arguments), default=str))
        Path("answer").rename(f"reply-{number}")
