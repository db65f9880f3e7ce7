"""Chat messages, whose shape the tools share."""

from collections.abc import Sequence
from typing import Any

import msgspec

from rc_analytics.formats.logs.log import short_digest, text_of

Content = str | list[dict[str, Any]] | None


class Message(msgspec.Struct):
    role: str = "user"
    content: Content = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None

    @property
    def reply(self) -> str:
        """What the model said, less its reasoning, or else the calls that it made."""
        parts = [{"text": self.content}] if isinstance(self.content, str) else self.content or []
        said = "\n".join(filter(None, (text_of(p.get("text") or p.get("refusal")) for p in parts)))
        return said or self.refusal or text_of(self.tool_calls or None) or ""


class Choice(msgspec.Struct):
    message: Message | None = None
    text: str | None = None

    @property
    def reply(self) -> str | None:
        return self.message.reply if self.message else self.text


def conversation(messages: Sequence[Message]) -> str:
    """A lone question as it is, and several turns with their roles. Media stand as digests."""
    texts = [_content(message.content) for message in messages]
    if [message.role for message in messages] == ["user"]:
        return texts[0]
    return "\n\n".join(f"{m.role}: {text}" for m, text in zip(messages, texts, strict=True))


def _content(content: Content) -> str:
    if not isinstance(content, list):
        return content or ""
    return "\n".join(
        text_of(part.get("text")) or f"[{part.get('type')} {short_digest(part)}]"
        for part in content
    )
