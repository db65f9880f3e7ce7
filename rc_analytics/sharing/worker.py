"""The process in which a server opens uploads, so that none can stall it or take it down."""

from collections.abc import Callable

from rc_analytics.evidence.store import Store
from rc_analytics.sharing.messages import UPLOAD_SECONDS, Kept, Limits
from rc_analytics.workers import Bounds, Workers, answer


def upload_worker(store: Store, limits: Limits) -> Workers:
    """A call takes a file's path and an experiment's id or None, and gives `Kept`."""
    time_fix = "send it again when the server is less busy, or with --no-receipts"
    memory_fix = "start the server with a higher --memory, or push with --no-receipts"
    bounds = Bounds(UPLOAD_SECONDS, limits.memory_gb, time_fix, memory_fix)
    return Workers(__name__, (str(store.folder), limits), bounds)


def _start(setup: tuple[str, Limits]) -> Callable[..., Kept]:
    from rc_analytics.sharing.uploads import accept_upload

    store, limits = Store(setup[0]), setup[1]
    return lambda path, under: accept_upload(store, path, experiment_id=under, limits=limits)


if __name__ == "__main__":
    answer(tuple[str, Limits], _start)
