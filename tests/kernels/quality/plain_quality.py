"""The quality rules as a plain loop over one document."""

import re
from collections import Counter

from sparkprep.kernels.quality.text import AROUND_WORDS, BULLETS, CLOSERS, QUOTES, SENTENCE_ENDS

UNSPACED = "\u3041-\u3096\u4e00-\u9fff"
SHORT = r"(Mr|[A-Z]|([A-Za-z]\.)+[A-Za-z])\.$"
POLICY = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")


def words_of(text):
    return re.sub(f"([{UNSPACED}])", r" \1", text).split()


def is_unspaced(word):
    return bool(re.search(f"[{UNSPACED}]", word))


def tidy(text):
    return "\n".join(line.strip() for line in text.split("\n")).strip()


def lines_of(text):
    return [line for line in tidy(text).split("\n") if line]


def share(part, whole):
    return part / max(whole, 1)


def again(items):
    return [item for place, item in enumerate(items) if item in items[:place]]


def gopher_repetition(text):
    size, words, found = len(tidy(text)), words_of(text), {}
    for unit, items in (("paragraph", re.split("\n\n+", tidy(text))), ("line", lines_of(text))):
        found[f"max_duplicate_{unit}s"] = share(len(again(items)), len(items))
        found[f"max_duplicate_{unit}_chars"] = share(sum(map(len, again(items))), size)
    for n in range(2, 11):
        grams = [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]
        if n < 5:
            gram, times = Counter(grams).most_common(1)[0] if grams else ((), 0)
            length = sum(map(len, gram)) + sum(not is_unspaced(word) for word in gram[1:])
            found[f"max_top_{n}gram"] = share(length * times * (times > 1), size)
        else:
            covered = {at + k for at, gram in enumerate(grams) if gram in grams[:at] for k in range(n)}
            found[f"max_duplicate_{n}grams"] = share(sum(len(words[at]) for at in covered), size)
    return found


def gopher_quality(text, stop_words):
    words, lines = words_of(text), lines_of(text)
    spelled = [word for word in words if any(map(str.isalnum, word))]
    spaced = [sum(map(str.isalnum, word)) for word in spelled if not is_unspaced(word)]
    mean = sum(spaced) / len(spaced) if 2 * len(spaced) > len(spelled) else float("nan")
    bare = {word.strip(AROUND_WORDS) for word in words}
    return {
        "min_words": len(spelled),
        "max_words": len(spelled),
        "min_mean_word_length": mean,
        "max_mean_word_length": mean,
        "max_hashes_per_word": share(text.count("#"), len(words)),
        "max_ellipses_per_word": share(text.count("...") + text.count("…"), len(words)),
        "max_bullet_lines": share(sum(line[0] in BULLETS for line in lines), len(lines)),
        "max_ellipsis_lines": share(sum(line.endswith(("...", "…")) for line in lines), len(lines)),
        "min_alphabetic_words": share(sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "min_stop_words": sum(word in (text if is_unspaced(word) else bare) for word in set(stop_words)),
    }


def c4(text, limits):
    """The measures, the text that is left, and what was removed."""
    found, kept, notes = {"lorem_ipsum": 0, "curly_bracket": 0, "min_sentences": 0}, [], Counter()
    for whole in lines_of(text):
        line = (
            re.sub(r"\[\d*]|\[edit]|\[citation needed]", "", whole).strip()
            if "citations" in limits
            else whole
        )
        notes["removed_characters_citation"] += len(whole) - len(line)
        if not line:
            continue
        words, lower, cause = words_of(line), line.lower(), None
        if max(map(len, words)) > limits.get("max_word_length", len(line)):
            cause = "long_word"
        elif "final_punctuation" in limits and (line[-1] not in SENTENCE_ENDS + QUOTES or line[-3:] == "..."):
            cause = "no_final_punctuation"
        elif len(words) < limits.get("min_line_words", 0):
            cause = "few_words"
        else:
            found["lorem_ipsum"] += "lorem_ipsum" in limits and "lorem ipsum" in lower
            if "javascript" in limits and "javascript" in lower:
                cause = "javascript"
            else:
                found["curly_bracket"] += "{" in line
                if "policy" in limits and any(phrase in lower for phrase in POLICY):
                    cause = "policy"
        if cause:
            notes.update({f"removed_lines_{cause}": 1, f"removed_characters_{cause}": len(line)})
            continue
        kept.append(line)
        ends = [
            w
            for w in words[:-1]
            if w.rstrip(CLOSERS).endswith(tuple(SENTENCE_ENDS)) and not re.match(SHORT, w)
        ]
        found["min_sentences"] += 1 + len(ends)
    left = "\n".join(kept)
    named = sum(count for name, count in notes.items() if "characters" in name)
    notes["removed_characters_blank_space"] = len(text) - len(left) - named
    return found, left, notes


def fineweb(text, limits):
    lines = lines_of(text)
    return {
        "min_punctuated_lines": share(sum(line[-1] in SENTENCE_ENDS for line in lines), len(lines)),
        "max_short_lines": share(
            sum(len(x) <= limits.get("short_line_length", 0) for x in lines), len(lines)
        ),
        "max_repeated_line_chars": share(sum(map(len, again(lines))), sum(map(len, lines))),
        "max_line_breaks_per_word": share(tidy(text).count("\n"), len(words_of(text))),
    }


def measured(text, rule_sets, limits, stop_words):
    found, notes = {}, Counter()
    if "gopher_repetition" in rule_sets:
        found |= gopher_repetition(text)
    if "gopher_quality" in rule_sets:
        found |= gopher_quality(text, stop_words)
    if "c4" in rule_sets:
        more, text, notes = c4(text, limits)
        found |= more
    if "fineweb" in rule_sets:
        found |= fineweb(text, limits)
    return found, text, notes
