"""The JSON API: runs, uploads, proof links and tokens."""

import msgspec
from fastapi import APIRouter, Response

from rc_analytics.server.access import LinkedRun, StoredRun, TheStore

router = APIRouter(prefix="/api/v1")
public = APIRouter(prefix="/api/v1")


def as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


@router.get("/runs")
def list_runs(store: TheStore, experiment_id: str | None = None) -> Response:
    return as_json(store.runs(experiment_id))


@router.get("/runs/{run_id}")
def get_run(run: StoredRun) -> Response:
    return as_json(run)


@public.get("/proof/{secret}")
def get_linked_run(run: LinkedRun) -> Response:
    return as_json(run)
