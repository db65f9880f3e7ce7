"""`rca serve` as a process, killed in the middle of uploads."""

import http.client
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

import httpx2
import pytest

import rc_analytics as rc
from rc_analytics.errors import RcaError
from tests.support import scored

# It dies at the worst moment of its second upload: the tables are copied, and the record is not.
SERVER = """
import os, signal, sys
from rc_analytics.cli.app import run
from rc_analytics.evidence import store

write, records = store.write_private, []

def dying(path, content):
    records.extend([path] * (path.name == "run.json"))
    if len(records) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    write(path, content)

store.write_private = dying
sys.exit(run(["serve", "--port", "0"]))
"""


def test_the_store_is_whole_after_a_kill_and_no_secret_was_logged(here, serving):
    store, (_, token) = rc.Store(), rc.Tokens().create("ci")
    first, second = scored(["a"], {"m": ["a"]}), scored(["b"], {"m": ["b"]})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            sign_in = process.stdout.readline().split()[-1]
            kept = rc.push(first, url, token=token, proof_link=True)
            statuses = [
                httpx2.get(a, trust_env=False).status_code for a in (sign_in, kept.proof_link)
            ]
            with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as half_sent:
                headers = {"X-API-Key": token, "Content-Length": str(2 << 20)}
                half_sent.request("POST", "/api/v1/runs", os.urandom(1 << 20), headers)
                deadline = time.monotonic() + 30
                while not list(store.folder.glob("runs/.rca-*/upload")):
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                with pytest.raises(RcaError, match="safe to try again"):
                    rc.push(second, url, token=token)
            assert (statuses, process.wait(30)) == ([303, 200], -signal.SIGKILL)
        finally:
            process.kill()
        assert process.stdout.read() == ""

    assert [run.run_id for run in store.runs()] == [kept.run_id]
    assert rc.verify(kept.run_id).verified
    with serving(rc.Store()) as live:
        again = rc.push(second, live.url, token=token)
    assert again.is_new
    assert {path.name for path in store.folder.glob("runs/*")} == {kept.run_id, again.run_id}


def test_a_port_that_is_taken_is_named(live, rca):
    outcome = rca("serve", "--port", urlsplit(live.url).port)
    assert (outcome.code, "choose another --host or --port" in outcome.err) == (1, True)
