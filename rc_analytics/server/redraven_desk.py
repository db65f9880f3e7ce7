"""What RedRaven's routes share between requests: open inboxes, and work in the background."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from rc_analytics.redteam.inbox import Inbox
from rc_analytics.redteam.stored import PolicyTest

MAX_INBOXES = 32
PATIENCE_SECONDS = 5.0
"""A request waits this long for its work, and then leaves the client to poll."""


class Desk:
    """Nothing here is needed after a restart, since every reply is on disk as it arrives."""

    def __init__(self) -> None:
        self.receiving: set[str] = set()
        """Tests whose agent run has begun and not completed, and may be half overwritten."""
        self.awaited: set[str] = set()
        """Tests that could not be graded. The stock client ignores that, so its poll is told."""
        self._inboxes: dict[str, Inbox] = {}
        self._jobs: dict[tuple[str, str], Future[Any]] = {}
        self._lock = threading.RLock()
        self._pool = ThreadPoolExecutor(4)

    @contextmanager
    def inbox(self, test: PolicyTest) -> Iterator[Inbox]:
        with self._lock:
            inbox = self._inboxes.pop(test.test_id, None) or Inbox(test)
            self._inboxes[test.test_id] = inbox
            if len(self._inboxes) > MAX_INBOXES:
                self._inboxes.pop(next(iter(self._inboxes))).close()
            yield inbox

    def is_busy(self, test: PolicyTest, job: str) -> bool:
        running = self._jobs.get((test.test_id, job))
        return running is not None and not running.done()

    def work(
        self, test: PolicyTest, job: str, start: Callable[[], Coroutine[Any, Any, Any]]
    ) -> None:
        """Start a job unless it is under way. If it fails, one request is given its error."""
        key = test.test_id, job
        with self._lock:
            outcome = self._jobs.get(key)
            if outcome is None or (outcome.done() and not outcome.exception()):
                outcome = self._jobs[key] = self._pool.submit(lambda: asyncio.run(start()))
        if wait([outcome], PATIENCE_SECONDS).done:
            with self._lock:
                if self._jobs.get(key) is outcome:
                    del self._jobs[key]
            outcome.result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            while self._inboxes:
                self._inboxes.popitem()[1].close()
