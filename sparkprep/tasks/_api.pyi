# Written by scripts/stubs.py. Change the code, and run that.
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, overload

from pyspark.ml import Estimator, Transformer
from pyspark.sql import DataFrame
from typing_extensions import Unpack

from sparkprep.loader import Dataset
from sparkprep.storage import PathLike
from sparkprep.tasks.job import Preview

_Input: TypeAlias = DataFrame | PathLike | Sequence[PathLike]
_Data: TypeAlias = _Input | Mapping[str, _Input]

__all__ = ['classify', 'lm', 'mlm', 'skipgram', 'seq2seq', 'tag', 'chat', 'preference', 'retrieval', 'curate']

class _ClassifyKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    text_col: str | int | Sequence[str | int] | None
    tokens_col: str | int | None
    label_col: str | int | Sequence[str | int] | None
    pair_col: str | int | None
    number_col: str | int | Sequence[str | int] | None
    category_col: str | int | Sequence[str | int] | None
    keep_col: str | int | Sequence[str | int] | None
    lowercase: bool | None
    min_count: int | None
    max_words: int | None
    unknown: Literal['unk', 'drop', 'error'] | None
    markers: Literal['special', 'text'] | None
    tokenizer: str | PathLike | None
    token_pattern: str | None
    whole_token: Sequence[str] | None
    whole_kind: Sequence[Literal['url', 'email', 'number']] | None
    stop_words: Sequence[str] | PathLike | None
    vectors: str | PathLike | None
    pad_vector: Literal['zeros', 'ones'] | None
    length: int | Literal['auto'] | None
    too_long: Literal['keep-head', 'keep-tail', 'drop', 'window', 'error'] | None
    stride: int | None
    no_label: str | None
    category_min_count: int | None
    ngrams: str | None
    label_type: Literal['class', 'multi', 'flags', 'number'] | None
    label_separator: str | None
    prefix: str | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    stratify: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def classify(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_ClassifyKeywords]) -> Preview: ...
@overload
def classify(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_ClassifyKeywords]) -> Dataset: ...
@overload
def classify(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_ClassifyKeywords]) -> Dataset | Preview: ...

class _LmKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    text_col: str | int | Sequence[str | int] | None
    tokens_col: str | int | None
    keep_col: str | int | Sequence[str | int] | None
    lowercase: bool | None
    min_count: int | None
    max_words: int | None
    unknown: Literal['unk', 'drop', 'error'] | None
    markers: Literal['special', 'text'] | None
    tokenizer: str | PathLike | None
    token_pattern: str | None
    whole_token: Sequence[str] | None
    whole_kind: Sequence[Literal['url', 'email', 'number']] | None
    length: int | Literal['auto'] | None
    too_long: Literal['keep-head', 'keep-tail', 'drop', 'window', 'error'] | None
    stride: int | None
    unit: Literal['line', 'sentence', 'document'] | None
    prefix: str | None
    pack: Literal['best-fit', 'concat', 'documents'] | None
    causal: bool | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def lm(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_LmKeywords]) -> Preview: ...
@overload
def lm(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_LmKeywords]) -> Dataset: ...
@overload
def lm(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_LmKeywords]) -> Dataset | Preview: ...

class _MlmKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    text_col: str | int | Sequence[str | int] | None
    keep_col: str | int | Sequence[str | int] | None
    tokenizer: str | PathLike | None
    markers: Literal['special', 'text'] | None
    length: int | Literal['auto'] | None
    too_long: Literal['keep-head', 'keep-tail', 'drop', 'window', 'error'] | None
    stride: int | None
    unit: Literal['line', 'document'] | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def mlm(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_MlmKeywords]) -> Preview: ...
@overload
def mlm(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_MlmKeywords]) -> Dataset: ...
@overload
def mlm(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_MlmKeywords]) -> Dataset | Preview: ...

class _SkipGramKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    text_col: str | int | Sequence[str | int] | None
    tokens_col: str | int | None
    key_col: str | int | None
    keep_col: str | int | Sequence[str | int] | None
    lowercase: bool | None
    min_count: int | None
    max_words: int | None
    unknown: Literal['unk', 'drop', 'error'] | None
    markers: Literal['special', 'text'] | None
    tokenizer: str | None
    token_pattern: str | None
    whole_token: Sequence[str] | None
    whole_kind: Sequence[Literal['url', 'email', 'number']] | None
    stop_words: Sequence[str] | PathLike | None
    unit: Literal['line', 'document'] | None
    min_skips: int | None
    max_skips: int | None
    subsample: float | None
    negatives: int | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def skipgram(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_SkipGramKeywords]) -> Preview: ...
@overload
def skipgram(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_SkipGramKeywords]) -> Dataset: ...
@overload
def skipgram(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_SkipGramKeywords]) -> Dataset | Preview: ...

class _Seq2SeqKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    source_col: str | int | None
    target_col: str | int | None
    keep_col: str | int | Sequence[str | int] | None
    lowercase: bool | None
    min_count: int | None
    max_words: int | None
    unknown: Literal['unk', 'drop', 'error'] | None
    markers: Literal['special', 'text'] | None
    tokenizer: str | PathLike | None
    token_pattern: str | None
    whole_token: Sequence[str] | None
    whole_kind: Sequence[Literal['url', 'email', 'number']] | None
    length: int | Literal['auto'] | None
    too_long: Literal['keep-head', 'keep-tail', 'drop', 'error'] | None
    source_lang: str | None
    target_lang: str | None
    source_prefix: str | None
    source_vocab: str | PathLike | None
    target_vocab: str | PathLike | None
    shared_vocab: bool | None
    max_ratio: float | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation_target: str | PathLike | None
    test_target: str | PathLike | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    target: str | PathLike | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def seq2seq(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_Seq2SeqKeywords]) -> Preview: ...
@overload
def seq2seq(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_Seq2SeqKeywords]) -> Dataset: ...
@overload
def seq2seq(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_Seq2SeqKeywords]) -> Dataset | Preview: ...

class _TagKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    token_col: str | int | None
    tag_col: str | int | None
    label_col: str | int | None
    keep_col: str | int | Sequence[str | int] | None
    lowercase: bool | None
    min_count: int | None
    max_words: int | None
    unknown: Literal['unk', 'drop', 'error'] | None
    markers: Literal['special', 'text'] | None
    vectors: str | PathLike | None
    pad_vector: Literal['zeros', 'ones'] | None
    length: int | Literal['auto'] | None
    too_long: Literal['keep-head', 'keep-tail', 'drop', 'window', 'error'] | None
    stride: int | None
    tokenizer: str | PathLike | None
    no_label: str | None
    tags: str | None
    pad_tag: str | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def tag(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_TagKeywords]) -> Preview: ...
@overload
def tag(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_TagKeywords]) -> Dataset: ...
@overload
def tag(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_TagKeywords]) -> Dataset | Preview: ...

class _ChatTaskKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    context_col: str | int | None
    history_col: str | int | None
    system_col: str | int | None
    messages_col: str | int | None
    prompt_col: str | int | None
    completion_col: str | int | None
    keep_col: str | int | Sequence[str | int] | None
    tokenizer: str | PathLike | None
    length: int | Literal['auto'] | None
    too_long: Literal['keep-head', 'keep-tail', 'keep-turns', 'drop', 'error'] | None
    chat_template: str | PathLike | None
    loss_on: Literal['replies', 'last', 'all'] | None
    pack: bool | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def chat(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_ChatTaskKeywords]) -> Preview: ...
@overload
def chat(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_ChatTaskKeywords]) -> Dataset: ...
@overload
def chat(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_ChatTaskKeywords]) -> Dataset | Preview: ...

class _PreferenceTaskKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    context_col: str | int | None
    history_col: str | int | None
    system_col: str | int | None
    prompt_col: str | int | None
    chosen_col: str | int | None
    rejected_col: str | int | None
    keep_col: str | int | Sequence[str | int] | None
    tokenizer: str | PathLike | None
    markers: Literal['special', 'text'] | None
    length: int | Literal['auto'] | None
    too_long: Literal['drop', 'keep-head', 'error'] | None
    chat_template: str | PathLike | None
    as_turns: bool | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def preference(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_PreferenceTaskKeywords]) -> Preview: ...
@overload
def preference(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_PreferenceTaskKeywords]) -> Dataset: ...
@overload
def preference(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_PreferenceTaskKeywords]) -> Dataset | Preview: ...

class _RetrievalKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    query_col: str | int | None
    positive_col: str | int | None
    negative_col: str | int | Sequence[str | int] | None
    keep_col: str | int | Sequence[str | int] | None
    tokenizer: str | PathLike | None
    markers: Literal['special', 'text'] | None
    length: int | Literal['auto'] | None
    too_long: Literal['keep-head', 'drop', 'error'] | None
    query_prefix: str | None
    document_prefix: str | None
    query_length: int | None
    max_negatives: int | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def retrieval(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_RetrievalKeywords]) -> Preview: ...
@overload
def retrieval(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_RetrievalKeywords]) -> Dataset: ...
@overload
def retrieval(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_RetrievalKeywords]) -> Dataset | Preview: ...

class _CurateKeywords(TypedDict, total=False):
    before: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    after: Sequence[Transformer | Estimator[Any] | Callable[..., Any]]
    master: str | None
    text_col: str | int | Sequence[str | int] | None
    keep_col: str | int | Sequence[str | int] | None
    unit: Literal['line', 'document'] | None
    seed: int | None
    clean: bool | None
    language: Sequence[str] | None
    quality: Sequence[str] | None
    threshold: Sequence[str] | None
    quality_stop_words: Sequence[str] | None
    mask_pii: bool | None
    unmasked: Sequence[str] | None
    decontaminate: Sequence[str] | PathLike | None
    decontaminate_ngram: int | None
    dedupe: bool | None
    near_dedupe: bool | None
    similarity: float | None
    score: Sequence[str] | None
    at_least: Sequence[str] | None
    top: Sequence[str] | None
    prefer: str | None
    repeated_lines: int | None
    cap: Sequence[str] | None
    by: str | None
    save_dropped: bool | None
    validation: float | _Input | None
    test: float | _Input | None
    split_by: str | int | None
    split_col: str | int | None
    split_time: str | int | None
    named_splits: bool | None
    format: str | None
    encoding: str | None
    header: bool | None
    separator: str | None
    on_bad_row: Literal['error', 'skip'] | None
    where: str | None
    option: Sequence[str] | Mapping[str, object] | None
    pipeline: str | PathLike | None
    extend: bool | None
    new_labels: Literal['error', 'drop'] | None
    fail_on: Sequence[str] | None
    overwrite: bool | None
    resume: bool | None
    append: bool | None
    shuffle: bool | None
    partitions: int | None
    io: Literal['arrow', 'spark'] | None

@overload
def curate(data: _Data, output: PathLike | None = ..., *, preview: Literal[True], **options: Unpack[_CurateKeywords]) -> Preview: ...
@overload
def curate(data: _Data, output: PathLike, *, preview: Literal[False] = ..., **options: Unpack[_CurateKeywords]) -> Dataset: ...
@overload
def curate(data: _Data, output: PathLike | None = ..., *, preview: bool, **options: Unpack[_CurateKeywords]) -> Dataset | Preview: ...
