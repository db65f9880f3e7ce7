"""A Python callable as the model. The user hands it over; an experiment file cannot name one."""

import inspect
from functools import partial

from rc_analytics.errors import InputError
from rc_analytics.metrics.fingerprint import fingerprint
from rc_analytics.runner.providers.calls import CallError, CaseError, Reply, Request
from rc_analytics.runner.providers.provider import Provider, in_thread
from rc_analytics.runner.providers.settings import Settings


class Function(Provider):
    """Calls `function(prompt, **params)`, or `function(path, **params)` for a recording."""

    takes: tuple[str, ...] = ("text", "audio")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if not callable(settings.function):
            problem = "the provider 'python' needs a function, which an experiment cannot name"
            fix = "give it on the command line with --function, or from Python"
            raise InputError(settings.place, problem, fix)
        self.function = settings.function
        self.address = self.identity()

    def identity(self) -> str:
        return fingerprint(self.function)

    def invoke(self, request: Request) -> object:
        system = {"system_prompt": request.system} if request.system else {}
        given = request.audio.path if request.audio else request.text
        return self.function(given, **self.settings.params, **system)

    async def send(self, request: Request) -> Reply:
        start = partial(self._start, request)
        result = start() if inspect.iscoroutinefunction(self.function) else await in_thread(start)
        if inspect.isawaitable(result):  # any callable may return one
            try:
                result = await result
            except (Exception, SystemExit) as error:
                raise _as_failure(error) from None
        if not isinstance(result, str | Reply):
            raise CaseError("bad_reply", f"the function returned {type(result).__name__}, not text")
        return Reply(result) if isinstance(result, str) else result

    def _start(self, request: Request) -> object:
        try:
            return self.invoke(request)
        except (Exception, SystemExit) as error:
            raise _as_failure(error) from None

    def timed_out(self, seconds: float) -> CallError:
        """A thread cannot be stopped, so another try would run beside the first."""
        return CaseError("timeout", f"the function did not return within {seconds:g} seconds")


def _as_failure(error: BaseException) -> CallError:
    if isinstance(error, CallError):
        return error
    return CaseError("exception", f"{type(error).__name__}: {error}")
