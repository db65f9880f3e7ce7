"""Deepgram's transcription of a whole file."""

import msgspec

from rc_analytics.runner.providers.audio import content_of
from rc_analytics.runner.providers.calls import CaseError, Reply, Request, Usage
from rc_analytics.runner.providers.failures import decoded
from rc_analytics.runner.providers.posting import Posting
from rc_analytics.runner.providers.settings import Settings


class _Alternative(msgspec.Struct):
    transcript: str


class _Channel(msgspec.Struct):
    alternatives: list[_Alternative]


class _Results(msgspec.Struct):
    channels: list[_Channel]


class _Metadata(msgspec.Struct, frozen=True):
    duration: float | None = None


class _Transcription(msgspec.Struct):
    results: _Results
    metadata: _Metadata = _Metadata()


class Deepgram(Posting):
    takes = ("audio",)

    def __init__(self, settings: Settings) -> None:
        headers = {"Authorization": f"Token {settings.key()}", "Content-Type": "audio/*"}
        url = f"{settings.url().rstrip('/')}/listen"
        super().__init__(settings, url, headers, settings.key_name)

    async def send(self, request: Request) -> Reply:
        assert request.audio
        query = {**self.settings.params, "model": self.settings.model}
        content = await self.post(params=query, content=await content_of(request.audio))
        reply = decoded(content, _Transcription)
        heard = [
            one.alternatives[0].transcript for one in reply.results.channels if one.alternatives
        ]
        if not heard:
            raise CaseError("bad_reply", "the reply holds no transcript")
        seconds = reply.metadata.duration or request.audio.seconds
        # With `multichannel`, each channel is transcribed and billed apart.
        return Reply("\n".join(heard), Usage(audio_seconds=seconds and seconds * len(heard)))
