"""What every provider shares: a deadline on each call, and no secret in what comes back."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec

from rc_analytics.errors import InputError, quoted
from rc_analytics.runner.credentials import Credentials
from rc_analytics.runner.providers.calls import CallError, CaseError, Reply, Request, RetryableError

_LONGEST_MESSAGE = 500


@dataclass(frozen=True)
class Settings:
    """All that a provider is opened with. Only `model` and `params` come from an experiment."""

    provider: str
    model: str
    params: Mapping[str, Any]
    credentials: Credentials
    timeout: float
    concurrency: int
    place: object
    function: Callable[..., Any] | None = None

    def key(self, *names: str) -> str:
        """The first of these credentials that is set."""
        if key := self.credentials.first(*names):
            return key
        problem = f"the provider {quoted(self.provider)} needs {names[0]}, which is not set"
        fix = f"export {names[0]}, or add it to {self.credentials.path}"
        raise InputError(self.place, problem, fix, "missing_credential")


class Provider(ABC):
    """One model at one service. Making one checks its settings and connects to nothing."""

    takes: ClassVar[tuple[str, ...]] = ("text",)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    async def call(self, request: Request) -> Reply:
        """Make one attempt. Retrying is the caller's decision, and no library does it unseen."""
        credentials = self.settings.credentials
        try:
            reply = await self._attempt(request)
        except CallError as error:
            error.message = credentials.redact(error.message)[:_LONGEST_MESSAGE]
            error.args = (error.kind, error.message)
            raise error from None  # a library's own exception may show the request's headers
        return msgspec.structs.replace(reply, text=credentials.redact_reply(reply.text))

    async def _attempt(self, request: Request) -> Reply:
        if (given := "audio" if request.audio else "text") not in self.takes:
            raise CaseError("bad_request", f"{self.settings.provider} does not take {given}")
        seconds = self.patience(request)
        try:
            async with asyncio.timeout(seconds):
                return await self.send(request)
        except TimeoutError:
            raise self.timed_out(seconds) from None

    @abstractmethod
    async def send(self, request: Request) -> Reply:
        """Ask the service once. Its failures are raised as `CallError`."""

    def patience(self, request: Request) -> float:
        return self.settings.timeout

    def timed_out(self, seconds: float) -> CallError:
        return RetryableError("timeout", f"no reply within {seconds:g} seconds")

    async def close(self) -> None:  # noqa: B027
        """Release connections and threads."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
