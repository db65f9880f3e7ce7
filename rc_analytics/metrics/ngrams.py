"""How many runs of n words or characters an output shares with its references."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rc_analytics.metrics.tokens import Words

_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying loses nothing

# Once glibc has freed a block this large, it keeps the pages of smaller ones. Otherwise every
# temporary array here is mapped afresh, which takes longer than the counting.
np.empty(16 << 20, np.uint8)


def shared_ngrams(outputs: Words, references: Words, owners: Any, orders: int) -> Iterator[Any]:
    """For n from 1, each output's n-grams that a reference has, as often as any one has them.

    `owners` gives the output of each reference, in rising order. Every n-gram becomes one integer,
    of its row, its hash and its text, so that one sort brings together all that must be compared.
    """
    rows = np.arange(len(outputs.counts))
    places = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1  # the output's is 0
    last_place = int(places.max())
    row_bits, place_bits = len(rows).bit_length(), last_place.bit_length()
    labels = np.concatenate([rows, owners]).astype(np.uint64) << np.uint64(64 - row_bits)
    labels[len(rows) :] |= places.astype(np.uint64)

    lengths = np.concatenate([outputs.counts, references.counts]).astype(np.int64)
    symbols = np.concatenate([outputs.hashes, references.hashes]).astype(np.uint64)
    ends, labels = lengths.cumsum(), labels.repeat(lengths)
    bounds = np.arange(len(rows) + 1, dtype=np.uint64) << np.uint64(64 - row_bits)
    hashes = np.zeros_like(symbols)
    for n in range(orders):
        if n:  # what would run past the end of its text sorts last, beyond every row
            labels[(ends - n)[lengths >= n]] = ~np.uint64(0)
        hashes = hashes[: len(symbols[n:])]
        hashes += symbols[n:]
        hashes *= _SCATTER
        keys = hashes >> (row_bits + place_bits)
        keys <<= place_bits
        keys |= labels[: len(keys)]
        keys.sort()
        yield _clipped(keys, last_place, bounds)


def _clipped(keys: Any, last_place: int, bounds: Any) -> Any:
    """Between each two bounds, how many of the output's keys a reference can match."""
    is_edge = np.ones(len(keys) + 1, dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
    edges = np.flatnonzero(is_edge)
    distinct, times = keys[edges[:-1]], np.diff(edges)
    of_output = distinct & ~np.uint64((1 << last_place.bit_length()) - 1)
    most = np.zeros_like(times)
    for step in range(1, last_place + 1):  # the references' keys follow the output's
        is_shared = distinct[:-step] == of_output[step:]
        np.maximum(most[:-step], times[step:] * is_shared, out=most[:-step])
    running = np.concatenate([[0], np.minimum(times, most).cumsum()])
    return np.diff(running[np.searchsorted(distinct, bounds)])
