"""Tiny tokenizers of transformers' own classes are the reference."""

import json
from importlib import import_module
from pathlib import Path

import pytest

import sparkprep as sp
from sparkprep.tasks.job import Task
from sparkprep.tasks.recipes.seq2seq import Seq2Seq

transformers = pytest.importorskip("transformers")
pytest.importorskip("torch")

SOURCES, TARGETS = ["a b", "abc cab abc", "c"], ["b", "c a", "cab cab cab"]
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", "b", "c"]
# The module of the model, and two languages.
MODELS = {
    "mbart50": ("mbart", "fr_XX", "de_DE"),
    "mbart": ("mbart", "fr_XX", "de_DE"),
    "nllb": ("m2m_100", "fra_Latn", "deu_Latn"),
    "legacy": ("m2m_100", "fra_Latn", "deu_Latn"),
    "seamless": ("seamless_m4t", "spa", "deu"),
}


def saved(kind, **languages):
    ids = {piece: id_ for id_, piece in enumerate(PIECES)}
    if kind.startswith("mbart"):
        codes = import_module(f"transformers.models.{kind}.tokenization_{kind}").FAIRSEQ_LANGUAGE_CODES
        made = transformers.MBart50Tokenizer if kind == "mbart50" else transformers.MBartTokenizer
        tokenizer = made(vocab=[(piece, -1.0) for piece in (*PIECES, *codes, "<mask>")], **languages)
    elif kind == "seamless":
        codes = ["__eng__", "__fra__", "__spa__", "__deu__"]
        tokenizer = transformers.SeamlessM4TTokenizer(ids, additional_special_tokens=codes, **languages)
    else:
        tokenizer = transformers.NllbTokenizer(ids, legacy_behaviour=kind == "legacy", **languages)
    tokenizer.save_pretrained(kind)
    return kind


def checked(**options):
    return Task(Seq2Seq, "pairs.tsv", "out", options)


def marks(**options):
    source, target = (
        Task(Seq2Seq, "pairs.tsv", "out", options).recipe._piece_shaper(side).step()
        for side in ("source", "target")
    )
    return source, target


@pytest.mark.parametrize("kind", MODELS)
def test_both_sides_and_the_decoder_equal_transformers(file, kind):
    module, source, target = MODELS[kind]
    file("pairs.tsv", "source\ttarget", *map("\t".join, zip(SOURCES, TARGETS, strict=True)))
    options = {"source_lang": source, "target_lang": target, "length": 9, "too_long": "keep-head"}
    data = sp.tasks.seq2seq("pairs.tsv", "out", tokenizer=saved(kind), partitions=1, **options)
    assert not [warning for warning in data.manifest.warnings if "-lang" in warning]

    reference = transformers.AutoTokenizer.from_pretrained(kind, src_lang=source, tgt_lang=target)
    shape = {"max_length": 9, "padding": "max_length", "truncation": True, "return_tensors": "pt"}
    expected = reference(SOURCES, text_target=TARGETS, **shape)
    shift = import_module(f"transformers.models.{module}.modeling_{module}").shift_tokens_right
    start = () if module == "mbart" else (reference.eos_token_id,)
    decoder = shift(expected["labels"], reference.pad_token_id, *start)
    wanted = {
        "source_ids": expected["input_ids"],
        "target_ids": expected["labels"],
        "decoder_input_ids": decoder,
    }

    def rows(batch):
        return sorted(zip(*(batch[name].tolist() for name in wanted), strict=True))

    assert rows(next(data.batches(3))) == rows(wanted)
    Path(kind).rename("gone")
    serving = sp.load_pipeline("out")
    assert rows(serving.transform({"source": SOURCES, "target": TARGETS})) == rows(wanted)
    assert serving.transform({"source": SOURCES})["source_ids"].tolist() == expected["input_ids"].tolist()
    if kind == "mbart":
        assert sp.tasks.seq2seq("pairs.tsv", "again", pipeline="out").fingerprint == data.fingerprint
        with pytest.raises(sp.ParameterError, match="conflicts"):
            sp.tasks.seq2seq("pairs.tsv", "other", pipeline="out", target_lang="fr_XX")


@pytest.mark.parametrize("kind", MODELS)
def test_the_files_give_the_languages_and_a_lone_definition_gives_the_order(kind):
    _, source, target = MODELS[kind]
    given = {"source_lang": source, "target_lang": target}
    expected = marks(tokenizer=saved(kind), **given)
    assert marks(tokenizer=saved(kind, src_lang=source, tgt_lang=target)) == expected
    Path(kind, "tokenizer.json").rename("lone.json")
    assert marks(tokenizer="lone.json", **given) == expected


def test_the_class_overrules_the_order_in_the_definition():
    given = {"source_lang": "fra_Latn", "target_lang": "deu_Latn"}
    config = Path(saved("legacy"), "tokenizer_config.json")
    config.write_text(json.dumps({"tokenizer_class": "NllbTokenizer", "src_lang": None}))
    assert marks(tokenizer="legacy", **given) == marks(tokenizer=saved("nllb"), **given)
    with pytest.raises(sp.ParameterError, match="Pass --source-lang, with a code such as eng_Latn"):
        checked(tokenizer="legacy")


def test_a_target_with_no_language_is_refused():
    with pytest.raises(sp.ParameterError, match="Pass --target-lang"):
        checked(tokenizer=saved("mbart50"), source_lang="fr_XX")


@pytest.mark.parametrize(
    ("kind", "code", "nearest"),
    [
        ("mbart50", "de", "de_DE"),
        ("mbart", "EN-us", "en_XX"),
        ("nllb", "fra", "fra_Latn"),
        ("seamless", "de", "deu"),
    ],
)
def test_a_wrong_code_is_refused_with_the_nearest(kind, code, nearest):
    with pytest.raises(sp.ParameterError, match=f"--target-lang '{code}' is not .* nearest are {nearest},"):
        checked(tokenizer=saved(kind), source_lang=MODELS[kind][1], target_lang=code)


def test_a_model_with_no_codes_refuses_the_options():
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *PIECES[4:], "en_XX")]
    transformers.T5Tokenizer(vocab=pieces, extra_ids=0).save_pretrained("t5")
    for tokenizer in ("t5", "whitespace"):
        checked(tokenizer=tokenizer)
        with pytest.raises(sp.ParameterError, match="--source-lang has no use"):
            checked(tokenizer=tokenizer, source_lang="en_XX")
