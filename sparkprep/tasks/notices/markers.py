"""Markers such as <unk> that earlier processing left in the text, and what the tokenizer makes of them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator

from sparkprep.dataset.manifest import Manifest
from sparkprep.formats.files.column_names import listed
from sparkprep.tasks.recipe import Recipe

# Only these names, since HTML tags and [sic] are text.
_NAMES = "unk|oov|pad|bos|eos|sos|eod|eol|sep|cls|mask"
_MARKER = re.compile(rf"(?i:<(?:{_NAMES}|/?s)>)|\[(?:{_NAMES.upper()})\]|<\|\w{{1,40}}\|>")
_BRACKETED = re.compile(r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]")


def misread_markers(
    texts: Iterable[str], recipe: Recipe, manifest: Manifest, ready: bool = False
) -> Iterator[str]:
    vocabularies = (c.vocabulary for c in manifest.columns.values() if c.role == "ids")
    if (vocabulary := next((each for each in vocabularies if each is not None), None)) is None:
        return
    text, specials = "\n".join(texts), set(vocabulary.special_tokens)
    markers = {*_MARKER.findall(text), *specials.intersection(_BRACKETED.findall(text))}
    tokens = {marker: recipe.tokens_of(marker, vocabulary, ready) for marker in sorted(markers)}
    if cut := [marker for marker, pieces in tokens.items() if len(pieces) > 1]:
        yield (
            f"The text holds {listed(cut, 5)}, which the tokenizer cuts up into pieces such as "
            f"{listed(tokens[cut[0]], 8)}. Use the raw text, or remove such markers. With a word tokenizer, "
            f"--whole-token {shlex.quote(cut[0])} keeps one whole."
        )
    if own := [marker for marker, pieces in tokens.items() if len(pieces) == 1 and pieces[0] in specials]:
        yield (
            f"The text holds {listed(own, 5)}, which the tokenizer takes for its own special "
            f"token{'s' * (len(own) > 1)}. If that is not intended, remove or change such markers."
        )
