"""How many runs of n words or characters an output shares with its references."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rc_analytics.metrics.tokens import Words

_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying loses nothing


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
    remaining = lengths.cumsum().repeat(lengths) - np.arange(len(symbols))
    labels, hashes = labels.repeat(lengths), np.zeros_like(symbols)
    for n in range(orders):
        hashes = (hashes[: len(symbols[n:])] + symbols[n:]) * _SCATTER
        keys = hashes >> (row_bits + place_bits) << place_bits | labels[: len(hashes)]
        found, times = _clipped(np.sort(keys[remaining[: len(keys)] > n]), last_place)
        yield np.bincount((found >> (64 - row_bits)).astype(int), times, len(rows)).astype(int)


def _clipped(keys: Any, last_place: int) -> tuple[Any, Any]:
    """The distinct keys of the outputs, and how often each counts."""
    is_edge = np.ones(len(keys) + 1, dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
    edges = np.flatnonzero(is_edge)
    distinct, times = keys[edges[:-1]], np.diff(edges)
    most, span = np.zeros_like(times), 1 << last_place.bit_length()
    for step in range(1, last_place + 1):  # the references' keys follow the output's
        is_same = (distinct[:-step] ^ distinct[step:]) < span
        np.maximum(most[:-step], times[step:] * is_same, out=most[:-step])
    own = np.flatnonzero(distinct & (span - 1) == 0)
    return distinct[own], np.minimum(times, most)[own]
