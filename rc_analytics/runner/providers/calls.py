"""What goes to a provider and what comes back, whoever the provider is."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec


@dataclass(frozen=True)
class Audio:
    """A recording in a local file. Its length is what a transcription is billed by."""

    path: Path
    seconds: float | None = None


@dataclass(frozen=True)
class Request:
    """One case: the finished prompt, or a recording with an optional hint in `text`."""

    text: str = ""
    system: str | None = None
    audio: Audio | None = None
    input: str | None = None  # the case's own text, for services that take it beside the prompt
    image: bytes | None = None  # a PNG, shown beside the text

    @property
    def medium(self) -> str:
        return "audio" if self.audio else "image" if self.image else "text"

    def messages(self) -> list[dict[str, Any]]:
        """The conversation, in the shape that OpenAI gave it."""
        content: object = self.text
        if self.image:
            image = {"url": f"data:image/png;base64,{b64encode(self.image).decode()}"}
            content = [{"type": "text", "text": content}, {"type": "image_url", "image_url": image}]
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": content}]


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a call used. None is "not reported", which is never zero.

    Cache reads and writes are part of `input_tokens`, and reasoning is part of `output_tokens`.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    audio_seconds: float | None = None
    audio_tokens: int | None = None  # the part of `input_tokens` that was sound
    long_cache_write_tokens: int | None = None  # the part of the cache writes kept for an hour
    tier: str | None = None  # a class of service with its own prices, such as `flex`
    billed_usd: float | None = None  # where the provider itself states the charge


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str
    usage: Usage = Usage()
    truncated: bool = False  # cut off at the token limit
    refused: bool = False  # declined by the model or its filter; `text` may hold the reason


class CallError(Exception):
    """A call gave no reply. `kind` is a stable word for the cause, such as `timeout`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message

    def __str__(self) -> str:
        return self.message


class RetryableError(CallError):
    """The same call may work later: after `retry_after` seconds, where the provider says so."""

    def __init__(self, kind: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(kind, message)
        self.retry_after = retry_after


class CaseError(CallError):
    """This case cannot be answered. Others may be."""


class FatalError(CallError):
    """No case will be answered until the user does what `fix` says."""

    def __init__(self, kind: str, message: str, fix: str) -> None:
        super().__init__(kind, message)
        self.fix = fix
