"""--fail-on: conditions on a run's findings and measures that stop it before its commit."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from sparkprep.analysis.findings import MEASURES, findings, measures
from sparkprep.dataset.manifest import Manifest
from sparkprep.errors import ParameterError, shorten
from sparkprep.finding import CODES, Finding, serious

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_GATE = re.compile(r"\s*(\w+)\s*(?:([<>]=?)\s*(\d*\.?\d+)(%?))?\s*")
_COUNTS = ("rows", "samples")  # The other measures are shares.


class Gate(NamedTuple):
    code: str
    comparison: str | None
    bound: float

    @classmethod
    def of(cls, text: str, any_code: bool = False) -> Gate:
        """A gate that could never fail is refused. `any_code` allows the codes of the user's own stages.

        >>> Gate.of("dropped > 5%")
        Gate(code='dropped', comparison='>', bound=0.05)
        """
        shown, known = f"--fail-on {shorten(text)}", list(dict.fromkeys(["serious", *MEASURES, *CODES]))
        if not (match := _GATE.fullmatch(text)):
            raise ParameterError(f'{shown}: give serious, a code, or a code and a bound, as "dropped>0.05".')
        gate = cls(match[1], match[2], float(match[3] or 0) / (100 if match[4] else 1))
        if gate.code not in known and not any_code:
            close = get_close_matches(gate.code, known, 1)
            way = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
            raise ParameterError(f"{shown}: there is no such code. {way}")
        if gate.code in _COUNTS and (not gate.comparison or match[4]):
            raise ParameterError(f'{shown} needs a number, in quotes, as "{gate.code}<1000".')
        if gate.code in MEASURES and gate.code not in _COUNTS and gate.bound >= 1 and not gate.is_beyond(1):
            raise ParameterError(f'{shown}: this is a share from 0 to 1. Write it as "{gate.code}>0.05".')
        if gate.comparison and (gate.code == "serious" or ("<" in text and gate.code not in MEASURES)):
            raise ParameterError(f"{shown}: {gate.code} takes no such bound. Leave the bound out.")
        return gate

    def is_beyond(self, value: float | None) -> bool:
        """Whether the value is beyond the bound. So is one that is not known."""
        return not self.comparison or value is None or _COMPARISONS[self.comparison](value, self.bound)


def failures(gates: Sequence[Gate], manifest: Manifest) -> list[Finding]:
    """The findings that fail these gates. A measure is judged even if it is too small to give a finding."""
    found, measured = findings(manifest), measures(manifest)

    def failing(gate: Gate) -> Iterator[Finding]:
        if not (gate.comparison and gate.code in MEASURES):
            own = (each for each in found if gate.code in (each.code, each.severity))
            yield from (each for each in own if gate.is_beyond(each.value))
        elif gate.code in measured and gate.is_beyond(value := measured[gate.code]):
            fact = "could not be measured" if value is None else f"is {round(value, 4):,}"
            message = (
                f"{MEASURES[gate.code]} {fact}, which fails {gate.code}{gate.comparison}{gate.bound:.15g}."
            )
            yield serious(gate.code, message, value=value)

    return list(dict.fromkeys(each for gate in gates for each in failing(gate)))
