"""What changed between two texts, word by word, at a bounded cost and length."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal

MAX_LENGTH = 600

Kind = Literal["same", "removed", "added", "omitted"]
Piece = tuple[Kind, str]

_TOKEN = re.compile(r"\w+ ?|\W ?")
_MAX_TOKENS = 5_000
_CONTEXT = 40
_LEAST_LIKENESS = 0.3  # below this, the words that two texts share are chance
_OMITTED: Piece = ("omitted", "…")


def text_diff(before: str, after: str, limit: int = MAX_LENGTH) -> list[Piece]:
    """Pieces of about `limit` characters in all, which start near the first difference."""
    pieces: list[Piece] = []
    room = limit
    for kind, text in _pieces(before, after):
        if room <= 0:
            pieces.append(_OMITTED)
            break
        # A long removal must leave room for what took its place.
        end = _CONTEXT if kind == "same" else max(limit // 6, 1)
        kept = [(kind, text)]
        if len(text) > 3 * end:
            kept = [(kind, text[:end]), _OMITTED, (kind, text[-end:])]
        pieces += kept
        room -= sum(len(text) for _, text in kept)
    return [piece for n, piece in enumerate(pieces) if not n or piece != pieces[n - 1]]


def _pieces(before: str, after: str) -> Iterator[Piece]:
    from rapidfuzz.distance import Indel, Prefix

    shared = Prefix.similarity(before, after)
    start = shared - _CONTEXT if shared > 3 * _CONTEXT else 0
    old, new = (
        [token[0] for token in islice(_TOKEN.finditer(text, start), _MAX_TOKENS)]
        for text in (before, after)
    )
    if start:
        yield _OMITTED
    if not start and Indel.normalized_similarity(old, new) < _LEAST_LIKENESS:
        whole: list[Piece] = [("removed", before), ("added", after)]
        yield from (piece for piece in whole if piece[1])
        return
    old_end = new_end = 0
    for block in Indel.opcodes(old, new).as_matching_blocks():
        if block.a > old_end:
            yield "removed", "".join(old[old_end : block.a])
        if block.b > new_end:
            yield "added", "".join(new[new_end : block.b])
        old_end, new_end = block.a + block.size, block.b + block.size
        if block.size:
            yield "same", "".join(old[block.a : old_end])
    if _MAX_TOKENS in (len(old), len(new)):
        yield _OMITTED
