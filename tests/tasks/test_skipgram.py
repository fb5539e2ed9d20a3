import pytest

import sparkprep as sp


def test_rare_words_go_before_windows_are_drawn(file):
    data = sp.tasks.skipgram(file("a.txt", "a rare b", "a b"), "out", min_count=2, max_skips=1, subsample=0)
    assert sorted(map(tuple, data.to_pandas().values.tolist())) == [(2, 3), (2, 3), (3, 2), (3, 2)]
    assert data.ledger.tokens_dropped == {"unknown_word": 1}


def test_pairs_depend_on_the_seed_but_not_on_the_partitioning(corpora):
    def pairs(**options):
        return sp.tasks.skipgram(
            corpora / "books" / "alice.txt", "out", negatives=2, overwrite=True, **options
        )

    one, many = pairs(partitions=1), pairs(partitions=5)
    assert (one.fingerprint, one.ledger) == (many.fingerprint, many.ledger)
    assert one.ledger.tokens_read == one.ledger.tokens_kept + sum(one.ledger.tokens_dropped.values())
    other = pairs(seed=1)
    assert other.fingerprint != one.fingerprint
    (batch,) = other.batches(10**6)
    assert batch["negatives"].min() > 1
    assert (batch["negatives"] != batch["context"][:, None]).all()


@pytest.mark.slow
def test_click_sessions_keep_their_item_ids_and_need_a_key_when_they_repeat(spark):
    items = [2**60 + n for n in range(8)]
    sessions = spark.createDataFrame([(n, items) for n in range(50)], "session long, items array<long>")
    options = {"tokens_col": "items", "subsample": 0}
    assert "--key-col" in sp.tasks.skipgram(sessions, "alike", **options).manifest.warnings[0]
    data = sp.tasks.skipgram(sessions, "keyed", key_col="session", keep_col="session", **options)
    assert (data.manifest.warnings, data.vocabularies["token"].tokens[2:]) == ([], items)
    assert data.to_pandas().groupby("session").size().nunique() > 5
    served = sp.load_pipeline("keyed").transform({"items": [items], "session": [7]})
    assert served["context"].tolist() == data.to_pandas().query("session == 7").context.tolist()
