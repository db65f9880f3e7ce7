"""The application: which routes there are, and which of them need no token."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp

from rc_analytics.evidence.store import Store
from rc_analytics.server import api, failures, pages, redraven, signing_in
from rc_analytics.server.access import require_token
from rc_analytics.server.guards import Guards
from rc_analytics.sharing.devices import Devices
from rc_analytics.sharing.grants import Tokens
from rc_analytics.sharing.messages import DEFAULT_LIMITS, Limits
from rc_analytics.sharing.remote import origin
from rc_analytics.sharing.worker import upload_worker


class _GuardedApp(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        return Guards(super().build_middleware_stack())  # outermost, so that a 500 passes it too


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await app.state.uploads.close()


def create_app(store: Store, *, url: str | None = None, limits: Limits = DEFAULT_LIMITS) -> FastAPI:
    """The server of `store`. `url` is the address that others use, if it is not loopback."""
    app = _GuardedApp(
        lifespan=_lifespan,
        openapi_url=None,
        redirect_slashes=False,
        # A span would record the path of a proof link.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.store, app.state.url, app.state.limits = store.create(), url and origin(url), limits
    app.state.devices, app.state.uploads = Devices(Tokens(store)), upload_worker(store, limits)
    failures.install(app)

    needing_a_token = [
        api.router,
        pages.router,
        signing_in.router,
        redraven.router,
    ]
    open_to_all = [
        api.public,
        pages.public,
        signing_in.public,
    ]
    for router in needing_a_token:
        app.include_router(router, dependencies=[Depends(require_token)])
    for router in open_to_all:
        app.include_router(router)
    return app
