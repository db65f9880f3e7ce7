"""The routes that answer in HTML. What a page says is decided in `render.html`."""

from fastapi import APIRouter, Depends

from rc_analytics.server.pages import device, one_run, shell, whole_store

router = APIRouter()
router.include_router(whole_store.router)
router.include_router(device.router)
for routes in (one_run.reading, one_run.managing):
    router.include_router(routes, prefix="/runs/{run_id}", dependencies=[Depends(one_run.by_id)])

public = APIRouter()
public.include_router(shell.router)
public.include_router(
    one_run.reading, prefix="/proof/{secret}", dependencies=[Depends(one_run.by_link)]
)
