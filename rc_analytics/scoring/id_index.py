"""Finding items by id, batch after batch. A join would build its hash table again for each."""

import polars as pl

_SLOTS_PER_ID = 4


class IdIndex:
    """Ids by their 64-bit hashes. Most have a slot to themselves; the rest are kept sorted."""

    def __init__(self, ids: pl.Series, seed: int) -> None:
        self._seed = seed
        # With no ids there is still one slot, which nothing matches.
        self._hashes = (
            (ids if len(ids) else pl.Series([None], dtype=pl.String)).hash(seed).rechunk()
        )
        positions = pl.int_range(len(self._hashes), dtype=pl.UInt32, eager=True)
        self._slots = pl.zeros(_SLOTS_PER_ID * len(positions), pl.UInt32, eager=True)
        self._slots.scatter(self._hashes % len(self._slots), positions)
        holders = self._slots[self._hashes % len(self._slots)]
        crowded = positions.filter(holders != positions)
        self._crowded = crowded[self._hashes[crowded].arg_sort()]
        self._crowded_hashes = self._hashes[self._crowded]
        self.is_unique = self._crowded_hashes.n_unique() == len(crowded) and bool(
            (self._hashes[holders[crowded]] != self._hashes[crowded]).all()
        )
        """False if an id is repeated or, once in many millions of runs, two share a hash."""

    def find(self, ids: pl.Series) -> pl.Series:
        """The position of each id, or null for one that is not here."""
        hashes = ids.hash(self._seed)
        found = self._slots[hashes % len(self._slots)]
        missed = (self._hashes[found] != hashes).arg_true()
        wanted = hashes[missed]
        near = self._crowded.gather(self._crowded_hashes.search_sorted(wanted), null_on_oob=True)
        return found.scatter(missed, near.set(self._hashes[near].ne_missing(wanted), None))
