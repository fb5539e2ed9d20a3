"""Keep passwords and keys out of messages, manifests and reports. Only what is known to be harmless is shown."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

MASK = "***"
PAIRS = "option"  # The task option whose values are KEY=VALUE. In any other, that may be a folder's name.

# The options of readers and the parameters of URIs whose values hold no secret, in lowercase.
_HARMLESS = re.compile(
    "schema|field|escape|sep|delimiter|quote|header|comment|encoding|charset|linesep|multiline|wholetext|mode"
    "|inferschema|mergeschema|nullvalue|emptyvalue|dateformat|timestampformat|timezone|rowtag|avroschema"
    "|(datetime|int96)rebasemode|pathglobfilter|recursivefilelookup|modified(before|after)"
    "|versionasof|timestampasof|snapshot-id|as-of-timestamp|branch|tag"
    "|driver|fetchsize|partitioncolumn|lowerbound|upperbound|numpartitions"
    "|region|scheme|endpoint_override|allow_bucket_(creation|deletion)|anonymous|project_id"
)
_URI = r"(?i:jdbc:|(?!file:)[a-z][a-z0-9+.-]*://)"
# People leave /, ? and @ in a password unescaped. A bucket has no port, so there digits start a password.
_LOGIN = re.compile(
    r"(?i)(https?://)[^/?#]*@"
    r"|((?:s3|gs)\w*://|[\w+.-]+://(?![^/?;:]*:\d+(?:[/?;,]|$)))[^/?;:\[]*:[^@]*@(?:[^/?;]*@)?"
)
_PARAMETER = re.compile(r"(?s)([?&])([\w.%-]+)=.*?(?=&[\w.%-]+=|\Z)")


def redacted(path: str, login: str = "") -> str:
    """A path or URI as a message shows it. `login` takes the place of a user and password.

    >>> redacted("s3://key:se/cret@bucket/a?region=x&sig=abc")
    's3://bucket/a?region=x&sig=***'
    """
    if not re.match(_URI, path):
        return path
    if database := re.match(r"(?i)jdbc:\w*:?", path):  # Each driver has its own place for a password.
        return database[0] + MASK
    if found := _LOGIN.match(path):
        path = (found[1] or found[2]) + login + path[found.end() :]
    path, mark, query = path.partition("?")
    return path + _PARAMETER.sub(lambda each: each[1] + _pair(each[0][1:]), mark + query)


def scrubbed(message: str) -> str:
    """With every URI in it redacted.

    >>> scrubbed("Cannot open 's3://key:secret@bucket/a?sig=abc'.")
    "Cannot open 's3://bucket/a?sig=***'."
    """
    return re.sub(rf"""\b{_URI}(?!\*\*\*@)\S*[^\s.,:;)'"]""", lambda uri: redacted(uri[0]), message)


def recorded(options: Mapping[str, Any], hide: Callable[[str], str] = str) -> dict[str, Any]:
    """A task's options, given as JSON values, as a dataset stores them.

    A text from which `hide` takes personal data ends in a hash of the original, so that a later run can compare it.

    >>> recorded({"test": "lang_key=en/test.csv", "option": ["sep=;", "password=a;b"]})
    {'test': 'lang_key=en/test.csv', 'option': ['sep=;', 'password=***']}
    """

    def stored(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [stored(name, each) for each in value]
        if not isinstance(value, str):
            return value
        text = _pair(value) if name == PAIRS else redacted(value, f"{MASK}@")
        shown = hide(text)
        return text if shown == text else f"{shown} {MASK}{short_hash(text)}"

    return {name: stored(name, value) for name, value in options.items()}


def is_masked(value: Any) -> bool:
    """Whether a recorded value lacks a part of what was given."""
    if isinstance(value, list | tuple):
        return any(map(is_masked, value))
    return bool(re.search(r"^\S*([=:]\*\*\*|\*\*\*@)| \*\*\*[0-9a-f]{16}$", str(value)))


def restored(stored: Any, given: Any) -> Any:
    """`given`, if `stored` is that value without its personal data. Otherwise `stored`."""
    if isinstance(stored, list) and isinstance(given, list | tuple) and len(stored) == len(given):
        return [*map(restored, stored, given)]
    return given if isinstance(given, str) and str(stored).endswith(MASK + short_hash(given)) else stored


def short_hash(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).hexdigest()


def _pair(pair: str) -> str:
    key = pair.partition("=")[0]
    return pair if _HARMLESS.fullmatch(key.lower()) else f"{key}={MASK}"
