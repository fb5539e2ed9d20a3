"""The connected components of a graph that fits in memory.

>>> [each.tolist() for each in components(np.array([7, 9, 4]), np.array([9, 2, 5]))]
[[2, 4, 5, 7, 9], [2, 4, 4, 2, 2]]
"""

from __future__ import annotations

import numpy as np

from sparkprep.columnar.ragged import Ints


def components(ends: Ints, others: Ints) -> tuple[Ints, Ints]:
    """The nodes of these edges, and for each the least node that it is connected with."""
    nodes, numbers = np.unique(np.concatenate([ends, others]), return_inverse=True)
    roots, edges = np.arange(len(nodes)), numbers.reshape(2, -1)
    while (edges := edges[:, edges[0] != edges[1]]).size:
        np.minimum.at(roots, edges.max(axis=0), edges.min(axis=0))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        edges = roots[edges]
    return nodes, nodes[roots]
