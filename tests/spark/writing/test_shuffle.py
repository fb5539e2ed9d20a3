import pytest
from pyspark.ml import Pipeline

import sparkprep as sp
from sparkprep.corpus import shuffling
from sparkprep.loader import verify

KEPT = [
    "id % 700 AS `a.b`",
    "concat('w', id % 700, ' x') AS text",
    "map('k', id % 7) AS pairs",
    "IF(id % 2 = 0, named_struct('day', timestamp'2020-01-01', 'price', 1.5), NULL) AS facts",
]


def stored(path):
    """Each split's shards, in the manifest's order."""
    assert verify(path) == []
    assert not (path / "_staging").exists()
    splits = sp.load(path).manifest.splits
    return {
        name: [(path / shard.path).read_bytes() for shard in split.shards] for name, split in splits.items()
    }


def test_any_partitioning_gives_the_same_shards_and_batches(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "BUCKET_BYTES", 100_000)
    frame = spark.range(0, 2100, 1, 1).selectExpr(*KEPT)
    model = sp.fit(Pipeline(stages=[sp.WordTokenizer(inputCol="text", outputCol="words")]), frame)
    for name, rows in {"one": frame, "three": frame.repartition(3)}.items():
        sp.write(model, {"train": rows, "none": rows.limit(0)}, tmp_path / name, shuffle=True, seed=3)
    assert stored(tmp_path / "one") == stored(tmp_path / "three")
    assert [len(shards) for shards in stored(tmp_path / "one").values()] == [3, 0]
    one, three = sp.load(tmp_path / "one"), sp.load(tmp_path / "three")
    numbers = one.to_arrow()["a.b"].to_pylist()
    assert sorted(numbers) == sorted([*range(700)] * 3)
    assert 300 < sum(numbers[:200]) / 200 < 400
    batches = one.batches(64, seed=1)
    next(batches)
    assert (
        next(three.batches(64, state=batches.state_dict()))["a.b"].tolist() == next(batches)["a.b"].tolist()
    )


@pytest.mark.slow
@pytest.mark.parametrize(("task", "options"), [("lm", {"length": 16, "pack": "best-fit"}), ("curate", {})])
def test_a_task_shuffles_every_split_and_changes_no_sample(spark, tmp_path, task, options):
    (tmp_path / "a.txt").write_text(
        "".join(f"w{n} {'x ' * (n % 9)}\n" if n % 50 else "\n" for n in range(900))
    )

    def run(name, **more):
        return getattr(sp.tasks, task)(tmp_path / "a.txt", tmp_path / name, test=0.2, **options, **more)

    plain, one = run("plain"), run("one", shuffle=True, partitions=1)
    four = run("four", shuffle=True, partitions=4, save_dropped=True)
    assert stored(tmp_path / "one") == stored(tmp_path / "four")
    assert (four.fingerprint, four.ledger) == (plain.fingerprint, plain.ledger)
    assert not one.to_arrow().equals(plain.to_arrow())
    assert sum(shard.rows for shard in four.manifest.dropped) == sum(plain.ledger.rows_dropped.values()) > 0


@pytest.mark.slow
def test_the_seed_changes_the_order(spark, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"w{n}\n" for n in range(50)))
    first, second = (
        sp.tasks.curate(tmp_path / "a.txt", tmp_path / str(seed), shuffle=True, seed=seed) for seed in (0, 1)
    )
    assert first.fingerprint == second.fingerprint
    assert not first.to_arrow().equals(second.to_arrow())
