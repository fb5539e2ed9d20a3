import json

import pytest

import sparkprep as sp
from sparkprep.analysis.findings import findings
from tests.tokenizers.support import BERT, theirs

pytest.importorskip("tokenizers")
PREFIXES = {"tokenizer": BERT, "query_prefix": "q ", "document_prefix": "d "}


def test_each_text_has_its_own_prefix_and_length_in_training_and_serving(file):
    rows = [
        {"query": "one two three", "positive": "a b c d e", "negatives": ["x &amp; y", " ", "z"]},
        {"query": "four", "positive": "f", "negatives": []},
        {"query": "five", "positive": " ", "negatives": ["x"]},
    ]
    path = file("a.jsonl", *map(json.dumps, rows))
    data = sp.tasks.retrieval(path, "out", query_length=5, length=7, clean=True, partitions=1, **PREFIXES)
    assert data.ledger.rows_dropped == {"empty_text": 1} and data.ledger.tokens_dropped == {"truncated": 2}
    assert any("--query-length 6" in each.remedy for each in findings(data.manifest))
    (batch,), pipeline = data.batches(2, shuffle=False), sp.load_pipeline("out")
    assert pipeline.decode(batch["query_ids"]) == ["q one two", "q four"]
    assert pipeline.decode(batch["positive_ids"]) == ["d a b c d", "d f"]
    assert pipeline.decode(batch["negative_ids"]) == [["d x & y", "d z"], ["", ""]]
    assert batch["negative_lengths"].tolist() == [[6, 4], [0, 0]]
    for name in rows[0]:
        served = pipeline.transform({name: [row[name] for row in rows[:2]]})
        assert len(served) == 3 and all((values == batch[key]).all() for key, values in served.items())

    again = sp.tasks.retrieval(path, "again", pipeline="out")
    assert again.fingerprint == data.fingerprint


@pytest.mark.slow
def test_negatives_may_be_in_several_columns_or_in_none(file):
    path = file("a.csv", "anchor,pos,negative_1,negative_2", "a b c d e f g h i j,b,c c c,7", "e,f,,g")
    test = file("b.csv", "anchor,pos", "h,i")
    data = sp.tasks.retrieval(path, "out", test=test, length="auto", **PREFIXES)
    assert sorted(data.to_arrow()["negative_lengths"].to_pylist()) == [[4], [6, 4]]
    assert data.columns["positive_ids"].width == 6
    assert next(iter(sp.load("out", "test").batches(1)))["negative_ids"].shape == (1, 0, 1)
    assert "negative_ids" not in sp.tasks.retrieval(test, preview=True, **PREFIXES).manifest.columns


def test_refusals_name_the_way_out(file):
    with pytest.raises(sp.ParameterError, match="--query-length 3 leaves no room"):
        sp.tasks.retrieval("a.jsonl", "out", query_length=3, **PREFIXES)


@pytest.mark.slow
def test_sentence_transformers_trains_with_the_loss_of_its_own_preparation(file, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    st, datasets = pytest.importorskip("sentence_transformers"), pytest.importorskip("datasets")
    import transformers
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    from sparkprep.loader.torch import RetrievalCollator

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.5}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(theirs(BERT)), **sizes)).save_pretrained(
        "m"
    )
    theirs(BERT).save_pretrained("m")

    def loss(rows, **options):
        model = st.SentenceTransformer("m", device="cpu", local_files_only=True)
        settings = {"max_steps": 3, "per_device_train_batch_size": 4, "learning_rate": 0.01, "use_cpu": True}
        arguments = st.SentenceTransformerTrainingArguments(
            "run", save_strategy="no", report_to=[], **settings
        )
        objective = MultipleNegativesRankingLoss(model)
        trainer = st.SentenceTransformerTrainer(model, arguments, rows, loss=objective, **options)
        return trainer.train().training_loss

    def ours(rows):
        path = file("a.jsonl", *map(json.dumps, rows))
        data = sp.tasks.retrieval(path, "out", tokenizer=BERT, partitions=1, overwrite=True)
        return loss(data.to_huggingface(tmp_path / "cache"), data_collator=RetrievalCollator(data))

    names = ("query", "positive", "negative_1", "negative_2")
    rows = [{name: f"{name} {'word ' * (n + len(name) % 3)}{n}" for name in names} for n in range(4)]
    even = ours(rows)
    assert even == pytest.approx(loss(datasets.Dataset.from_list(rows)), rel=1e-4)
    rows[0] |= {"negative_1": None, "negative_2": None}
    rows[2] |= {"negative_2": None}
    assert 0 < ours(rows) != even
