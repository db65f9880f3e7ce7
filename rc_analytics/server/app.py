"""The application: which routes there are, and which of them need no token."""

from fastapi import Depends, FastAPI

from rc_analytics.evidence.store import Store
from rc_analytics.server import api, failures, pages
from rc_analytics.server.access import require_token
from rc_analytics.sharing.devices import Devices
from rc_analytics.sharing.grants import Tokens


def create_app(store: Store, *, url: str | None = None) -> FastAPI:
    """The server of `store`. `url` is the address that others use, if it is not loopback."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.store, app.state.url = store.create(), url
    app.state.devices = Devices(Tokens(store))
    failures.install(app)

    needing_a_token = [
        api.router,
        pages.router,
    ]
    open_to_all = [
        api.public,
        pages.public,
    ]
    for router in needing_a_token:
        app.include_router(router, dependencies=[Depends(require_token)])
    for router in open_to_all:
        app.include_router(router)
    return app
