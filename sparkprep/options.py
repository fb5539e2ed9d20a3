"""Declare a stage's parameter or a task's option, with its help, its default and its allowed values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import reduce
from math import inf
from numbers import Integral, Real
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from sparkprep.errors import ParameterError, shorten

REQUIRED: Any = MISSING
_WORDS = {bool: "True or False", int: "a whole number", float: "a number", str: "a string"}


def setting(
    help: str, default: Any = REQUIRED, *, group: str = "", value: str | None = None, **limits: Any
) -> Any:
    """Declare a kernel's field, and with it the stage's parameter: `setting("Length of every row.", at_least=1)`.

    `limits` are `at_least`, `at_most` and `one_of`. A task's option also has a `group` and a `value`, for --help.
    """
    return field(default=default, metadata={"help": help, "group": group, "value": value, "limits": limits})


class Setting(NamedTuple):
    name: str
    help: str
    group: str
    default: Any
    rule: Rule
    value: str | None  # What the value is called in --help.

    @property
    def flag(self) -> str:
        return flag(self.name)

    @property
    def repeats(self) -> bool:
        return any(get_origin(kind) for kind in self.rule.kinds)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def settings_of(owner: type) -> list[Setting]:
    """Each field of a dataclass. One that `setting` did not declare has no help."""
    types, found = get_type_hints(owner), []
    for each in fields(owner):
        said = each.metadata.get
        rule = Rule.of(types[each.name], **said("limits", {}))
        found.append(
            Setting(each.name, said("help", ""), said("group", ""), each.default, rule, said("value"))
        )
    return found


@dataclass(frozen=True)
class Rule:
    """A type made of bool, int, float, str, None and lists, and limits on its numbers or strings.

    >>> Rule(int | None, at_least=1).check("length", 0)
    Traceback (most recent call last):
    sparkprep.errors.ParameterError: length must be a whole number of at least 1, not 0.
    """

    type: Any
    at_least: float | None = None
    at_most: float | None = None
    one_of: tuple[Any, ...] = ()

    @classmethod
    def of(cls, type_: Any, **limits: Any) -> Rule:
        """As `Rule`, for a type that may spell its choices as a `Literal`.

        >>> print(Rule.of(Literal["left", "right"] | None))
        one of 'left', 'right'
        """
        kinds = cls(type_).kinds
        if choices := [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]:
            type_ = reduce(or_, [str if get_origin(kind) is Literal else kind for kind in kinds])
            limits["one_of"] = tuple(choices)
        return cls(type_, **limits)

    @property
    def kinds(self) -> tuple[Any, ...]:
        return get_args(self.type) if get_origin(self.type) in (UnionType, Union) else (self.type,)

    def check(self, name: str, value: Any) -> Any:
        """The value as plain Python."""
        for kind in self.kinds:
            if (plain := self._as(kind, value)) is not REQUIRED:
                return plain
        raise ParameterError(f"{name} must be {self}, not {shorten(value)}.")

    def __str__(self) -> str:
        return " or ".join(self._describe(kind) for kind in self.kinds if kind is not NoneType)

    def _as(self, kind: Any, value: Any) -> Any:
        if get_origin(kind):
            if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
                return REQUIRED
            items = [self._as(get_args(kind)[0], item) for item in value]
            if isinstance(value, set | frozenset) and REQUIRED not in items:
                items.sort()
            return REQUIRED if REQUIRED in items else items
        if kind is Any:
            return value
        if type(value).__name__ in ("bool", "bool_"):  # numpy's too, whose import would slow --help.
            return bool(value) if kind is bool else REQUIRED
        if kind in (int, float):
            if not isinstance(value, Integral if kind is int else Real):
                return REQUIRED
            number = kind(value)
            low, high = (-(2**63) if self.at_least is None else self.at_least), self.at_most or 2**64
            return number if low <= number <= high else REQUIRED
        if not isinstance(value, kind) or (kind is str and self.one_of and value not in self.one_of):
            return REQUIRED
        return value

    def _describe(self, kind: Any) -> str:
        if get_origin(kind):
            return f"a list, each {self._describe(get_args(kind)[0])}"
        if kind is str and self.one_of:
            return "one of " * (len(self.one_of) > 1) + ", ".join(map(repr, self.one_of))
        words = _WORDS.get(kind, getattr(kind, "__name__", str(kind)))
        if kind not in (int, float) or self.at_least in (None, -inf):
            return words
        if self.at_most in (None, inf):
            return f"{words} of at least {self.at_least:,}"
        return f"{words} from {self.at_least:,} to {self.at_most:,}"
