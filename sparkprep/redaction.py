"""Keep passwords and keys out of messages, manifests and reports. A local path is never changed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

MASK = "***"
PAIRS = "option"  # The task option whose values are KEY=VALUE. In any other, that may be a folder's name.

_SECRET = re.compile(
    r"password|passwd|pass_?phrase|secret|credential|token$|^key$"
    r"|(^|_)(pwd|pass|sig|signature|sas|jaas|authorization)(_|$)"
    r"|(access|account|api|app|auth|client|encryption|master|private|shared|ssl|subscription)_?key"
)
_ABOUT_A_SECRET = ("_provider", "_type", "_file", "_path")
_PARAMETER = re.compile(r"([?&;:])\s*([\w.%-]+)\s*=")
_URI = re.compile(r"(?i)jdbc:|(?!file:)[a-z][a-z0-9+.:-]*://")


def is_secret(key: str) -> bool:
    """
    >>> [is_secret(key) for key in ("sfPassword", "fs.s3a.access.key", "partitionKey", "tokenizer")]
    [True, True, False, False]
    """
    words = "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", unquote(key))).lower()
    return bool(_SECRET.search(words)) and not words.endswith(_ABOUT_A_SECRET)


def redacted(path: str, login: str = "") -> str:
    """A path or URI as a message shows it. `login` takes the place of a user and password.

    >>> redacted("s3://key:se/cret@bucket/a?region=x&sig=abc")
    's3://bucket/a?region=x&sig=***'
    """
    if not _URI.match(path):
        return path
    start, stop = _login(path)
    shown = login if stop > start else ""
    return path[:start] + shown + _parameters(path[stop:], path.lower().startswith("jdbc:"))


def recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """A task's options, given as JSON values, as the manifest stores them.

    >>> recorded({"test": "lang_key=en/test.csv", "option": ["user=me", "password=a;b"]})
    {'test': 'lang_key=en/test.csv', 'option': ['user=me', 'password=***']}
    """
    return {
        name: value if name == "where" else _masked(value, name == PAIRS) for name, value in options.items()
    }


def is_masked(value: Any) -> bool:
    """Whether a recorded value lacks a secret. Older manifests mask any key that has `key` or `token` in it."""
    if isinstance(value, list | tuple):
        return any(map(is_masked, value))
    keys = re.findall(r"([\w.%-]+)\s*=\*\*\*", str(value))
    return f"{MASK}@" in str(value) or any(is_secret(k) or re.search("(?i)key|token|pwd", k) for k in keys)


def _masked(value: Any, pairs: bool) -> Any:
    if isinstance(value, Mapping):
        return {
            key: MASK if pairs and is_secret(key) else _masked(item, False) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_masked(item, pairs) for item in value]
    if not isinstance(value, str):
        return value
    if not pairs or "=" not in value:
        return redacted(value, f"{MASK}@")
    key, _, setting = value.partition("=")
    if is_secret(key):
        return f"{key}={MASK}"
    if _URI.match(setting):
        return f"{key}={redacted(setting, f'{MASK}@')}"
    return f"{key}={_parameters(f';{setting}')[1:] if ';' in setting else setting}"  # A connection string.


def _login(uri: str) -> tuple[int, int]:
    """Where `user:password@` starts and stops. People leave `/`, `?` and `@` in a password unescaped."""
    if oracle := re.match(r"(?i)jdbc:oracle:\w+:([^@/]+/.*@)", uri):
        return oracle.span(1)
    scheme, mark, rest = uri.partition("://")
    start, scheme = len(scheme + mark), scheme.lower()
    if scheme in ("http", "https") and (token := re.match(r"[^/?#]*@", rest)):
        return start, start + token.end()
    login = re.match(r"[^/?;:\[]*:[^@]*@([^/?;]*@)?", rest)
    if not login or (not scheme.startswith(("s3", "gs")) and _has_port(rest)):  # A bucket has no port.
        return 0, 0
    return start, start + login.end()


def _has_port(rest: str) -> bool:
    with suppress(ValueError):
        server = urlsplit("//" + re.split("[;,]", rest)[0])
        return server.port is not None and server.username is None
    return False


def _parameters(text: str, after_colons: bool = False) -> str:
    """With the secret values of `?a=1&b=2` and `;a=1;b={2}` masked. A value runs to the next key."""
    at = 0
    while found := _PARAMETER.search(text, at):
        (mark, key), at = found.groups(), found.end()
        if is_secret(key) and (mark != ":" or after_colons):
            separator = "&" if mark in "?&" else ";"
            value = rf"(?s)(\{{(\}}\}}|[^}}])*\}})?.*?(?={separator}\s*[\w.%-]+\s*=|\Z)"
            text = text[:at] + re.sub(value, MASK, text[at:], count=1)
    return text
