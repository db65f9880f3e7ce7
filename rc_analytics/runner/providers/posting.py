"""A service that is one plain POST."""

from collections.abc import Mapping
from typing import Any

import httpx2

from rc_analytics.runner.providers.failures import failure, unreachable
from rc_analytics.runner.providers.provider import Provider
from rc_analytics.runner.providers.settings import Settings


class Posting(Provider):
    def __init__(
        self, settings: Settings, url: str, headers: Mapping[str, str], key_name: str
    ) -> None:
        super().__init__(settings)
        self.address, self._key_name = url, key_name
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=settings.concurrency)
        self._client = httpx2.AsyncClient(
            headers=headers, limits=limits, timeout=None, follow_redirects=False
        )

    async def post(self, **request: Any) -> bytes:
        try:
            response = await self._client.post(self.address, **request)
        except httpx2.RequestError as error:
            raise unreachable(error) from None
        if not response.is_success:
            raise failure(response.status_code, response.text, response.headers, self._key_name)
        return response.content

    async def close(self) -> None:
        await self._client.aclose()
