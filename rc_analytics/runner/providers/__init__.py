"""The services that answer prompts. A client library is imported only when one is opened."""

import importlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from rc_analytics.configuration import is_private
from rc_analytics.errors import InputError, quoted
from rc_analytics.runner.credentials import Credentials
from rc_analytics.runner.providers.calls import (
    Audio,
    CallError,
    CaseError,
    FatalError,
    Reply,
    Request,
    RetryableError,
    Usage,
)
from rc_analytics.runner.providers.provider import Provider, Settings

__all__ = [
    "PROVIDERS",
    "Audio",
    "CallError",
    "CaseError",
    "Credentials",
    "FatalError",
    "Provider",
    "Reply",
    "Request",
    "RetryableError",
    "Usage",
    "open_provider",
]

DEFAULT_TIMEOUT = 120.0

# Name: the module, what opens the provider there, and the extra that installs its library.
PROVIDERS = {
    "demo": ("demo", "Demo", "eval"),
}


def open_provider(
    provider: str,
    model: str,
    params: Mapping[str, Any] | None = None,
    *,
    credentials: Credentials | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    concurrency: int = 8,
    function: Callable[..., Any] | None = None,
    place: object = "provider",
) -> Provider:
    """A provider that is ready to call, or an `InputError` for a missing key or library."""
    params, credentials = params or {}, credentials or Credentials()
    module, opener, extra = PROVIDERS[provider]
    settings = Settings(provider, model, params, credentials, timeout, concurrency, place, function)
    opened: Provider = getattr(importlib.import_module(f"{__name__}.{module}"), opener)(settings)
    return opened
