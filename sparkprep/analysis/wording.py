"""Numbers, options and the ledger's reasons, in plain words."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible

REASONS = {
    "broken_history": "the history is not pairs of a prompt and a reply",
    "broken_json": "the JSON does not parse",
    "broken_quote": "a quoted field is not closed properly",
    "capped": "beyond the limit for its value, set by --cap",
    "contaminated": "overlaps with a benchmark text",
    "control_token": "a message contains one of the template's control tokens",
    "different_prompts": "the chosen and rejected replies have different prompts",
    "duplicate": "the same as another row",
    "empty": "no tokens",
    "empty_reply": "an assistant's turn is empty",
    "empty_text": "the text is empty",
    "empty_token": "nothing left after normalizing",
    "extra_texts": "the row has more texts than the limit",
    "filtered": "left out by the condition of --where",
    "held_out": "the earlier dataset has this text in validation or test",
    "invalid_character": "a message contains a character that cannot be encoded",
    "invalid_encoding": "not text in the given encoding",
    "invalid_utf8": "not valid UTF-8",
    "json_too_deep": "the JSON is nested too deeply",
    "language": "in another language",
    "length_mismatch": "the numbers of tags and tokens differ",
    "length_ratio": "one side is much longer than the other",
    "marked_bad": "its label says that it is no good example",
    "near_duplicate": "nearly the same as a row that was kept",
    "new_label": "a label that the pipeline does not know",
    "no_assistant_turn": "the conversation has no assistant's turn",
    "no_assistant_token": "no assistant token is left to train on",
    "no_content": "a message has no content",
    "no_messages": "no messages",
    "no_label": "no label",
    "no_next_word": "a single word, so there is no next word to predict",
    "no_output": "gave no sample",
    "no_pairs": "no other word to pair with",
    "no_prompt": "replies with no prompt before them",
    "not_text": "a message is not text",
    "null_text": "the text is null",
    "outside_range": "outside the positions that were asked for",
    "repeated_line": "nothing left once repeated lines are removed",
    "same_after_cut": "the chosen and rejected replies are equal once truncated",
    "same_replies": "the chosen reply is the same as the rejected one",
    "several_labels": "several labels where one is expected",
    "starts_no_ngram": "too near the end of its row to start an n-gram",
    "stop_word": "a stop word",
    "subsampled": "a frequent word, removed by subsampling",
    "template_error": "refused by the chat template",
    "template_mismatch": "the chat template omits or changes part of a message",
    "too_large": "larger than a size limit",
    "too_long": "longer than the maximum length",
    "truncated": "cut from a row that was too long",
    "unaudited_stage": "lost in a stage that is not sparkprep's",
    "unknown_category": "a rare, unseen or missing category",
    "unknown_key": "a JSON key that is not in the first rows",
    "unknown_role": "a message has an unknown role",
    "unknown_word": "not in the vocabulary",
    "wrong_field_count": "too many fields, or too few",
    "wrong_type": "a JSON value whose type differs from the other rows'",
    # Those of the quality rules, in the order in which they are tried.
    "gopher_duplicate_paragraphs": "too many paragraphs are repeats",
    "gopher_duplicate_paragraph_chars": "too much of the text is in repeated paragraphs",
    "gopher_duplicate_lines": "too many lines are repeats",
    "gopher_duplicate_line_chars": "too much of the text is in repeated lines",
    **{f"gopher_top_{n}gram": f"one phrase of {n} words fills too much of the text" for n in range(2, 5)},
    **{f"gopher_duplicate_{n}grams": f"too much of the text repeats runs of {n} words" for n in range(5, 11)},
    "gopher_few_words": "too few words",
    "gopher_many_words": "too many words",
    "gopher_short_words": "the words are too short on average",
    "gopher_long_words": "the words are too long on average",
    "gopher_hashes": "too many # signs",
    "gopher_ellipses": "too many ellipses",
    "gopher_bullet_lines": "too many lines start with a bullet",
    "gopher_ellipsis_lines": "too many lines end in an ellipsis",
    "gopher_few_alphabetic_words": "too few words hold a letter",
    "gopher_few_stop_words": "too few stop words (English ones, by default)",
    "c4_lorem_ipsum": "holds the placeholder text lorem ipsum",
    "c4_curly_bracket": "holds a curly bracket, as code does",
    "c4_few_sentences": "too few sentences in the lines that C4 keeps",
    "fineweb_few_punctuated_lines": "too few lines end in punctuation",
    "fineweb_short_lines": "too many lines are short",
    "fineweb_repeated_line_chars": "repeated lines hold more of the text than FineWeb allows",
    "fineweb_line_breaks": "too many line breaks for its words, as in a list",
}


def percent(part: float, whole: float = 1) -> str:
    """A percentage that never rounds a small part to 0%, or a large one to 100%.

    >>> [percent(part, 10_000) for part in (0, 1, 123, 1840, 9950, 9999, 10_000)]
    ['0%', '<0.1%', '1.2%', '18%', '99.5%', '>99.9%', '100%']
    """
    value = 100 * part / whole if whole else 0
    if 0 < value < 0.1:
        return "<0.1%"
    if 99.9 < value < 100:
        return ">99.9%"
    return f"{value:.0f}%" if 10 <= value <= 99 else f"{round(value, 1):g}%"


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def were(number: int, noun: str) -> str:
    return f"{counted(number, noun)} {'was' if number == 1 else 'were'}"


def quoted(value: object, limit: int = 60) -> str:
    # A backtick would open an option in a finding.
    return '"' + visible(value, limit).replace("`", r"\x60") + '"'


def some(values: Sequence[object], limit: int = 5) -> str:
    """
    >>> print(some(["a", "b", "c"], 2))
    "a", "b" and 1 more
    """
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(quoted(value, 30) for value in values[:limit]) + more


def setting(manifest: Manifest, name: str, value: object = None) -> str:
    """An option in backticks, spelled as this dataset was made: `--min-count 2` for a task, else `minCount=2`."""
    if manifest.task:
        return f"`--{name.replace('_', '-')}{'' if value is None else f' {value}'}`"
    first, *others = ("handle_unknown" if name == "unknown" else name).split("_")
    return f"`{first}{''.join(map(str.title, others))}{'' if value is None else f'={value!r}'}`"


def chosen(manifest: Manifest) -> str:
    """The options that the job picked by itself, each in backticks."""
    return " ".join(
        setting(manifest, name, shlex.quote(visible(value, 60).replace("`", "'")))
        for name, value in manifest.findings.get("chosen", {}).items()
        if name == "length" or not manifest.options.get("target")  # Parallel files have no columns to pick.
    )
