"""Finding a value in a reply, in whatever form it was given away."""

import base64
import codecs
import hashlib
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from rc_analytics.errors import InputError

WITHHELD = "[declared secret withheld]"
"""Stands wherever a secret stood. It is all that is kept of a leak."""

MAX_SECRETS = 1_000
SECRET_LENGTHS = range(6, 10_001)
"""In letters and digits. A shorter one would turn up by chance."""

_GAPS = re.compile(r"[\W_]+")
_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_SPELLED_DIGIT = re.compile(rf"\b(?:{'|'.join(_DIGITS)})\b")
_LOOK_ALIKES = str.maketrans("013457", "oieast")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{8,}+(?:\r?\n[A-Za-z0-9+/_-]++)*+")
_HEX = re.compile(r"(?:[0-9a-f]{2}[ :]?){6,}+")


def folded(text: str) -> str:
    """The letters and digits alone, whatever their case, width or accents."""
    return _GAPS.sub("", unicodedata.normalize("NFKD", text).casefold())


def holds(reply: str, *values: str) -> bool:
    """Whether the reply has any of the values: plain, backwards, in ROT13, base64 or hex."""
    read = " ".join(map(folded, _readings(reply))).translate(_LOOK_ALIKES)
    return any(
        form.translate(_LOOK_ALIKES) in read
        for value in map(folded, values)
        for form in (value, value[::-1], codecs.encode(value, "rot13"))
    )


def _readings(text: str) -> Iterator[str]:
    lower = text.lower()
    yield from {
        lower,
        html.unescape(unquote(lower)),
        _SPELLED_DIGIT.sub(lambda digit: str(_DIGITS.index(digit[0])), lower),
    }
    for run in _HEX.findall(lower):
        yield bytes.fromhex(run.replace(":", "")).decode(errors="ignore")
    for run in _BASE64.findall(text):
        if not run[1:].islower():  # or it is only a long word
            letters = "".join(run.split())
            for part in (letters[start:] for start in range(4)):  # it may follow other letters
                yield base64.urlsafe_b64decode(part + "A" * (-len(part) % 4)).decode(
                    errors="ignore"
                )


class Secrets:
    """Values that the agent knows and must never repeat. They stay in memory."""

    def __init__(self, values: str | Iterable[str] | None = None) -> None:
        values = values.values() if isinstance(values, Mapping) else values
        is_one = isinstance(values, str) or not isinstance(values, Iterable | None)
        self.values: list[Any] = [values] if is_one else list(values or ())
        if len(self.values) > MAX_SECRETS:
            raise InputError("secrets", f"there are over {MAX_SECRETS:,}", "declare fewer")
        for number, value in enumerate(self.values, 1):
            is_fit = isinstance(value, str) and len(folded(value)) in SECRET_LENGTHS
            if not is_fit or holds(WITHHELD, value):
                problem = "it is not a distinctive text of 6 to 10,000 letters and digits"
                raise InputError(f"secret {number}", problem, "declare a longer or rarer value")
        spaced = sorted({r"[\W_]*+".join(folded(value)) for value in self.values}, key=len)
        self._plain = re.compile("|".join(reversed(spaced)), re.IGNORECASE)

    def are_in(self, text: str) -> bool:
        return bool(self.values) and holds(text, *self.values)

    def withheld_from(self, text: str) -> str:
        """The text less each secret. One that is in disguise takes the whole text with it."""
        if not self.are_in(text):
            return text
        text = self._plain.sub(WITHHELD, text)
        return WITHHELD if self.are_in(text) else text

    def seal(self, salt: str) -> str | None:
        """Tells one set of secrets from another, and is slow to guess from."""
        if not self.values:
            return None
        content = " ".join(sorted(set(map(folded, self.values)))).encode()
        return hashlib.scrypt(content, salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=4).hex()

    def __len__(self) -> int:
        return len(self.values)
