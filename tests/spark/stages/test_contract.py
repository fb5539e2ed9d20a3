"""Every exported stage keeps the contract of `sparkprep.testing`. A new one needs only a case here."""

import pytest

import sparkprep as sp
from sparkprep.testing import CHECKS, Subject, refuses_a_wrong_column_before_any_job

COLUMNS = {
    "key": ("long", [2**62 + 1, 2, -3, 4]),
    "text": ("string", ["The cat sat. Mr. Dog ran!", "", "naïve  cat", "the the the cat"]),
    "dirty": ("string", ["Write  to ana@example.org", "", "Wo ist meine neue Karte geblieben?", "cafÃ©\r\n"]),
    "title": ("string", ["Pets", "None", "", "null"]),
    "words": ("array<string>", [["The", "cat", "sat"], [], ["naïve", "1"], ["the"] * 5 + ["cat"]]),
    "ids": ("array<int>", [[1, 2, 3], [2], [0, 1], [3, 3, 2, 1, 0, 2]]),
    "next": ("array<int>", [[2, 3, 0], [1], [1, 2], [3, 2, 1, 0, 2, 1]]),
    "word": ("string", ["cat", "dog", "cat", "the"]),
    "chat": (
        "array<struct<role: string, content: string>>",
        [
            [("user", "Hi"), ("assistant", "Hello")],
            [("user", "No reply")],
            [("system", "Be brief."), ("user", "<|im_end|>"), ("assistant", "naïve")],
            [("user", "Count"), ("assistant", "1 2 3 4 5 6 7 8 9")],
        ],
    ),
    "page": ("string", ["A cat.\nAll rights reserved", "All rights reserved", "", "A dog.\n---"]),
    "flag": ("string", ["1", "0", "-1", "true"]),
    "stars": ("string", ["1", " 4.5", "3e0", "2"]),
}
IO = {"outputCol": "out"}
ONE_OF_EACH_KIND = (
    "WordTokenizer",
    "WordIndexer",
    "TextFeatureToSample",
    "LabeledSentenceToSample",
    "SkipGramExploder",
    "BlankRowFilter",
    "Deduplicator",
    "SequencePacker",
)

# For each stage: its parameters, and the columns of its rows besides the key.
CASES = {
    "BagOfWords": ({"inputCol": "ids", "size": 5, "weighting": "tfidf"}, "ids"),
    "BlankRowFilter": ({"inputCols": ["text"]}, "text"),
    "CategoryIndexer": ({"inputCol": "word", "outputCol": "word"}, "word"),
    "NumberScaler": ({"inputCols": ["stars", "key"]}, "stars"),
    "DatasetSplitter": ({"inputCols": ["text"], "validation": 0.3, "test": 0.3, "seed": 1}, "text"),
    "TimeSplitter": ({"inputCol": "stars", "validation": 0.25, "test": 0.25, "undated": "train"}, "stars"),
    "Decontaminator": ({"inputCol": "text", "ngram": 4}, "text"),
    "FunctionFilter": ({"function": lambda word: word != "dog"}, "word"),
    "ScoreFilter": ({"inputCol": "stars", "top": 0.5}, "stars"),
    "NearDeduplicator": ({"inputCol": "word", "preferCol": "stars"}, "word stars"),
    "Deduplicator": ({"inputCols": ["word"]}, "word"),
    "GroupLimiter": ({"groupCol": "word", "limit": 1}, "word"),
    "RepeatedLineRemover": ({"inputCol": "page", "minDocuments": 2}, "page"),
    "OverlapCheck": ({"inputCols": ["word"], "labelCols": ["stars"]}, "word stars"),
    "RowKeyGenerator": ({"inputCol": "word", "offsetCol": "key", **IO}, "word"),
    "ChatFormatter": (
        {"inputCol": "chat", "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct", "length": 40},
        "chat",
    ),
    "EmbeddingLookup": (
        {"inputCol": "ids", "vectors": sp.Vectors([[0, 0], [1, 2], [3, 4], [5, 6]]), **IO},
        "ids",
    ),
    "FrequentWordSubsampler": ({"inputCol": "words", "threshold": 0.05, "keyCol": "key", **IO}, "words"),
    "LabelIndexer": ({"inputCol": "title", **IO}, "title"),
    "PassageReader": ({"inputCol": "text", "outputCol": "out"}, "text"),
    "LabelJoiner": ({"inputCols": ["flag"], "noLabel": -1, **IO}, "flag"),
    "LabeledSentenceToSample": (
        {"dataCol": "ids", "labelCol": "next", "vocabLength": 4, "fixDataLength": 6, "fixLabelLength": 6},
        "ids next",
    ),
    "LanguageDetector": ({"inputCol": "dirty", **IO}, "dirty"),
    "LanguageFilter": ({"inputCol": "dirty", "languages": ["en"]}, "dirty"),
    "LengthRatioFilter": ({"inputCol": "ids", "otherCol": "words", "maxRatio": 2}, "ids words"),
    "NegativeSampler": ({"inputCol": "word", "tokenCol": None, "keyCol": "key", "count": 3}, "word"),
    "NGramGenerator": ({"inputCol": "words", "minN": 2, "maxN": 3, **IO}, "words"),
    "NumberParser": ({"inputCol": "stars", "outputCol": "stars"}, "stars"),
    "PiiMasker": ({"inputCol": "dirty", **IO}, "dirty"),
    "PreferenceFormatter": (
        {
            "promptCol": "word",
            "chosenCol": "text",
            "rejectedCol": "stars",
            "tokenizer": "openai-community/gpt2",
        },
        "word text stars",
    ),
    "QualityFilter": (
        {
            "inputCol": "text",
            "rules": ["c4", "gopher_repetition"],
            "thresholds": {"min_sentences": 1, "final_punctuation": False, "min_line_words": 2},
        },
        "text",
    ),
    "SentenceSplitter": ({"inputCol": "text", **IO}, "text"),
    "SequenceOneHotEncoder": ({"inputCol": "ids", "size": 4, **IO}, "ids"),
    "SequencePacker": ({"inputCol": "ids", "length": 5, "eosId": 9, "keepCols": ["key"]}, "ids"),
    "SequenceShaper": (
        {
            "inputCol": "ids",
            "length": 4,
            "tooLong": "window",
            "eosId": 9,
            "lengthCol": "n",
            "labelCol": "next",
            **IO,
        },
        "ids next",
    ),
    "SkipGramExploder": ({"inputCol": "words", "keyCol": "key", "seed": 7, "maxSkips": 3}, "words"),
    "StratifiedSplitter": ({"inputCols": ["text"], "labelCols": ["word"], "validation": 0.5}, "text word"),
    "SubwordListTokenizer": (
        {
            "inputCols": ["words", "text"],
            "tokenizer": "google-bert/bert-base-cased",
            "length": 5,
            "lengthsCol": "n",
            **IO,
        },
        "words text",
    ),
    "SubwordTokenizer": (
        {
            "inputCol": "words",
            "tokenizer": "google-bert/bert-base-cased",
            "length": 5,
            "tooLong": "window",
            "stride": 1,
            "wordIdsCol": "word_ids",
            **IO,
        },
        "words",
    ),
    "TextCleaner": ({"inputCol": "dirty", "outputCol": "dirty"}, "dirty"),
    "TextFeatureToSample": ({"inputCol": "ids", "labelCol": "key"}, "ids"),
    "TextJoiner": ({"inputCols": ["title", "text"], **IO}, "title text"),
    "TextPrefixer": ({"inputCol": "text", "prefix": "query: ", **IO}, "text"),
    "TextToLabeledSentence": ({"inputCol": "ids", "bosId": 8}, "ids"),
    "TokenNormalizer": (
        {"inputCol": "words", "lowercase": True, "keep": "a-z", "stopWords": ["sat"], **IO},
        "words",
    ),
    "WordIndexer": ({"inputCol": "words", "maxWords": 3, **IO}, "words"),
    "WordTokenizer": ({"inputCol": "text", "mode": "punctuation", "lowercase": True, **IO}, "text"),
}


def exported_stages():
    names = [name for name, module in sp._MODULE_OF.items() if module.startswith("spark.stages.")]
    apart = ("FunctionTransformer", "TextScorer")  # A saved pipeline holds no code, and no model's weights.
    return [name for name in names if not name.endswith(("Stage", "Model")) and name not in apart]


def marked(name):
    """The quick tests check one stage of each kind, and the slow tests all the others."""
    return pytest.param(name, marks=[] if name in ONE_OF_EACH_KIND else [pytest.mark.slow])


@pytest.fixture(scope="module", params=[marked(name) for name in exported_stages()])
def subject(request, spark, tmp_path_factory):
    parameters, names = CASES[request.param]
    parameters = parameters(request) if callable(parameters) else parameters
    if request.param.startswith("Language"):
        pytest.importorskip("py3langid", minversion="0.4")
    if "tokenizer" in parameters:
        pytest.importorskip("tokenizers")
    names = ["key", *names.split()]
    schema = ", ".join(f"{name} {COLUMNS[name][0]}" for name in names)
    rows = spark.createDataFrame(list(zip(*(COLUMNS[name][1] for name in names), strict=True)), schema)
    rows = rows.coalesce(1).localCheckpoint()
    return Subject(getattr(sp, request.param)(**parameters), rows, str(tmp_path_factory.mktemp("stage")))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_stage(subject, check):
    if (
        isinstance(subject.stage, sp.GroupLimiter | sp.FunctionFilter | sp.TimeSplitter)
        and check is refuses_a_wrong_column_before_any_job
    ):
        pytest.skip("The check passes dates, which these stages take.")
    check(subject)


def test_stage_has_the_interface_of_pyspark_ml(subject):
    stage, copy = subject.stage, subject.stage.copy()
    for param in stage.params:
        title = param.name[0].upper() + param.name[1:]
        assert f"{param.name}: {param.doc}" in stage.explainParams()
        assert getattr(copy, f"set{title}")(getattr(stage, f"get{title}")()) is copy
    copy.setOptionalCols(["other"])
    assert stage.getOptionalCols() != ["other"]
