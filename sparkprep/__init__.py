"""Turn raw text into training samples on Apache Spark.

Names are imported on first use, so that loading and serving never import pyspark. Type checkers read
`_api.pyi`: after a change to the exports or to an option, run `python scripts/stubs.py`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

_EXPORTS = {
    "errors": ["SparkPrepError", "ParameterError", "InputError", "DatasetError"],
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
    "tasks.tokenizer_training.job": ["train_tokenizer"],
    "loader.export": ["export"],
    "collate.word_tags": ["word_tags"],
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
    "spark.stages.bag_of_words": ["BagOfWords", "BagOfWordsModel"],
    "spark.stages.blank_row_filter": ["BlankRowFilter"],
    "spark.stages.chat_formatter": ["ChatFormatter"],
    "spark.stages.dataset_splitter": ["DatasetSplitter"],
    "spark.stages.decontaminator": ["Decontaminator", "DecontaminatorModel"],
    "spark.stages.deduplicator": ["Deduplicator"],
    "spark.stages.embedding_lookup": ["EmbeddingLookup"],
    "spark.stages.frequent_word_subsampler": ["FrequentWordSubsampler", "FrequentWordSubsamplerModel"],
    "spark.stages.label_indexer": ["LabelIndexer", "LabelIndexerModel"],
    "spark.stages.label_joiner": ["LabelJoiner"],
    "spark.stages.labeled_sentence_to_sample": ["LabeledSentenceToSample"],
    "spark.stages.language_detector": ["LanguageDetector"],
    "spark.stages.language_filter": ["LanguageFilter"],
    "spark.stages.length_ratio_filter": ["LengthRatioFilter"],
    "spark.stages.near_deduplicator": ["NearDeduplicator"],
    "spark.stages.negative_sampler": ["NegativeSampler", "NegativeSamplerModel"],
    "spark.stages.ngram_generator": ["NGramGenerator"],
    "spark.stages.number_parser": ["NumberParser"],
    "spark.stages.overlap_check": ["OverlapCheck"],
    "spark.stages.passage_reader": ["PassageReader"],
    "spark.stages.pii_masker": ["PiiMasker"],
    "spark.stages.preference_formatter": ["PreferenceFormatter"],
    "spark.stages.quality_filter": ["QualityFilter"],
    "spark.stages.repetition": ["GroupLimiter", "RepeatedLineRemover"],
    "spark.stages.row_key_generator": ["RowKeyGenerator"],
    "spark.stages.sentence_splitter": ["SentenceSplitter"],
    "spark.stages.sequence_one_hot_encoder": ["SequenceOneHotEncoder"],
    "spark.stages.sequence_packer": ["SequencePacker"],
    "spark.stages.sequence_shaper": ["SequenceShaper"],
    "spark.stages.skip_gram_exploder": ["SkipGramExploder"],
    "spark.stages.stratified_splitter": ["StratifiedSplitter"],
    "spark.stages.subword_list_tokenizer": ["SubwordListTokenizer"],
    "spark.stages.subword_tokenizer": ["SubwordTokenizer"],
    "spark.stages.text_cleaner": ["TextCleaner"],
    "spark.stages.text_feature_to_sample": ["TextFeatureToSample"],
    "spark.stages.text_joiner": ["TextJoiner"],
    "spark.stages.text_prefixer": ["TextPrefixer"],
    "spark.stages.text_to_labeled_sentence": ["TextToLabeledSentence"],
    "spark.stages.token_normalizer": ["TokenNormalizer"],
    "spark.stages.word_indexer": ["WordIndexer", "WordIndexerModel"],
    "spark.stages.word_tokenizer": ["WordTokenizer"],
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
