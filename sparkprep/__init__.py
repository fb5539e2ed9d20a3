"""Turn raw text into training samples on Apache Spark.

Names are imported on first use, so that loading and serving never import pyspark. Type checkers read
`_api.pyi`: after a change to the exports or to an option, run `python scripts/stubs.py`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

_EXPORTS = {
    "errors": ["SparkPrepError", "ParameterError", "InputError", "DatasetError", "GateError"],
    "finding": ["Finding"],
    "options": ["setting"],
    "assets.vocabulary": ["Vocabulary"],
    "assets.vectors": ["Vectors"],
    "assets.frequencies": ["DocumentFrequencies"],
    "kernels.similarity.contamination": ["BenchmarkItems"],
    "formats.vocabulary": ["read_vocabulary", "write_vocabulary"],
    "formats.vectors": ["read_vectors"],
    "tokenizers.pretrained": ["PretrainedTokenizer"],
    "formats.tokenizer": ["read_tokenizer"],
    "tasks.tokenizer_training": ["train_tokenizer"],
    "loader.export": ["export"],
    "collate.model_inputs": ["word_tags"],
    "accounting.ledger": ["Ledger"],
    "loader": ["load", "Dataset", "mix", "Mix"],
    "reading.rows": ["read"],
    "reading.parallel": ["read_parallel"],
    "reading.tagged": ["read_tagged"],
    "kernels.base": ["Kernel"],
    "kernels.batch": ["Batch", "Result"],
    "kernels.column": ["Column"],
    "columnar.ragged": ["Ragged"],
    "serving": ["load_pipeline"],
    "corpus.fit": ["fit"],
    "corpus.writer": ["write", "audit"],
    "spark.saved": ["load_spark_pipeline"],
    "spark.params": ["Option", "option"],
    "kernels.corpus": ["CorpusKernel"],
    "corpus.protocol": ["Keys", "Decision"],
    "spark.stages.base": ["Stage", "CorpusStage"],
    "spark.stages.cleaning": ["TextCleaner", "PiiMasker", "LanguageDetector", "LanguageFilter"],
    "spark.stages.duplicates": ["Deduplicator", "NearDeduplicator"],
    "spark.stages.features": [
        "NGramGenerator",
        "BagOfWords",
        "BagOfWordsModel",
        "NumberScaler",
        "NumberScalerModel",
        "CategoryIndexer",
        "CategoryIndexerModel",
    ],
    "spark.stages.filters": [
        "BlankRowFilter",
        "LengthRatioFilter",
        "QualityFilter",
        "Decontaminator",
        "DecontaminatorModel",
    ],
    "spark.stages.functions": ["FunctionFilter", "FunctionTransformer"],
    "spark.stages.labels": ["LabelJoiner", "NumberParser", "LabelIndexer", "LabelIndexerModel"],
    "spark.stages.scores": ["TextScorer", "ScoreFilter"],
    "spark.stages.repetition": ["GroupLimiter", "RepeatedLineRemover"],
    "spark.stages.samples": [
        "SequenceShaper",
        "TextToLabeledSentence",
        "SequenceOneHotEncoder",
        "EmbeddingLookup",
        "TextFeatureToSample",
        "LabeledSentenceToSample",
    ],
    "spark.stages.sequence_packer": ["SequencePacker"],
    "spark.stages.splits": ["DatasetSplitter", "StratifiedSplitter", "TimeSplitter", "OverlapCheck"],
    "spark.stages.subwords": [
        "SubwordTokenizer",
        "SubwordListTokenizer",
        "ChatFormatter",
        "PreferenceFormatter",
    ],
    "spark.stages.texts": ["TextJoiner", "TextPrefixer", "SentenceSplitter", "PassageReader"],
    "spark.stages.word2vec": [
        "RowKeyGenerator",
        "FrequentWordSubsampler",
        "FrequentWordSubsamplerModel",
        "SkipGramExploder",
        "NegativeSampler",
        "NegativeSamplerModel",
    ],
    "spark.stages.words": ["WordTokenizer", "TokenNormalizer", "WordIndexer", "WordIndexerModel"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBMODULES = ["tasks", "loader", "testing"]

if TYPE_CHECKING:
    from sparkprep._api import *  # noqa: F403
else:
    __all__ = [*_MODULE_OF, "tasks"]  # noqa: F405

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(__all__)
