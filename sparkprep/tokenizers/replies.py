"""Find the tokens of the assistant's replies, given where those stand in a conversation's text.

`tokenizers` 1.x gives no offsets. But the n-th control token of the text is the n-th among its ids, and no
token reaches across one. So only the text from the last control token up to a reply's edge is encoded again:

    …<|im_start|>assistant\\nHello<|im_end|>    `<|im_start|>assistant\\n` is 4 ids, so the reply starts 4 on.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Bools, Ints, Ragged, ranges, to_numpy


@dataclass
class Rendered:
    text: str
    edges: list[int]  # Where each reply starts and, after its end token, stops.
    controls: list[int]  # Where each control token starts.
    aliased: bool  # A message spells a control token, so the template's own are written as aliases.
    notes: Counter[str]  # Counts for the findings, such as of what the template left out.

    @cached_property
    def anchors(self) -> list[int]:
        """For each edge, how many control tokens start before it."""
        return [bisect_left(self.controls, edge) for edge in self.edges]

    @cached_property
    def leads(self) -> list[slice]:
        """For each edge, the text since the last control token."""
        starts = [0, *self.controls]
        return [slice(starts[anchor], edge) for anchor, edge in zip(self.anchors, self.edges, strict=True)]

    @property
    def size(self) -> int:
        """The characters to encode."""
        return len(self.text) + sum(lead.stop - lead.start for lead in self.leads)


def find_replies(
    chats: Sequence[Rendered], encode: Callable[[pa.Array], Ragged], control_ids: Ints
) -> tuple[Ragged, Bools, Bools]:
    """The ids; which of them hold any of a reply; and the rows where a message made a control token.

    That can happen despite the aliases: a SentencePiece vocabulary holds control tokens as plain pieces too.
    """
    ids = encode(pa.array([chat.text for chat in chats], pa.string()))
    values = to_numpy(ids.values)
    controls = np.flatnonzero(np.isin(values, control_ids))
    first = np.searchsorted(controls, ids.offsets)
    forged = np.diff(first) != [len(chat.controls) for chat in chats]
    sound = np.flatnonzero(~forged)
    chats = [chats[row] for row in sound.tolist()]

    row = np.repeat(sound, [len(chat.edges) for chat in chats])
    anchor = np.array([anchor for chat in chats for anchor in chat.anchors], np.int64)
    origin = np.where(anchor > 0, np.append(0, controls)[first[row] + anchor], ids.offsets[row])
    seen = pa.array(
        [chat.text[lead] for chat in chats for lead in chat.leads], pa.string()
    ).dictionary_encode()
    leads, which = encode(seen.dictionary), to_numpy(seen.indices)
    edges = np.minimum(origin + leads.lengths[which], ids.offsets[row + 1])
    origin, which, starts, stops = origin[::2], which[::2], edges[::2], edges[1::2]

    # The space before a reply can merge with its first word. That token is then the reply's.
    places = ranges(origin, sizes := starts - origin)
    differs = values[places] != to_numpy(leads.values)[ranges(leads.offsets[which], sizes)]
    np.minimum.at(starts, np.repeat(np.arange(len(starts)), sizes)[differs], places[differs])
    labelled = np.zeros(len(values), bool)
    labelled[ranges(starts, np.maximum(stops - starts, 0))] = True
    return ids, labelled, forged
