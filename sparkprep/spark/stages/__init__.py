"""The stages, by subject. A saved model names each stage's module, and `PipelineModel.load` imports it."""

import sys

import sparkprep

# The models of release 0.1 name these modules. The package stands in for each, since it exports every stage.
_EARLIER_MODULES = """
    bag_of_words blank_row_filter chat_formatter dataset_splitter deduplicator embedding_lookup
    frequent_word_subsampler label_indexer label_joiner labeled_sentence_to_sample language_detector
    language_filter length_ratio_filter near_deduplicator negative_sampler ngram_generator number_parser
    overlap_check pii_masker preference_formatter row_key_generator sentence_splitter
    sequence_one_hot_encoder sequence_shaper skip_gram_exploder stratified_splitter subword_list_tokenizer
    subword_tokenizer text_cleaner text_feature_to_sample text_joiner text_prefixer text_to_labeled_sentence
    token_normalizer word_indexer word_tokenizer decontaminator quality_filter
"""
sys.modules.update({f"{__name__}.{name}": sparkprep for name in _EARLIER_MODULES.split()})
