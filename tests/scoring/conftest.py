import itertools
import subprocess
import sys

import pytest

_S3_SERVER = """
import sys
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""
_BUCKETS = itertools.count()


@pytest.fixture(scope="module")
def s3_server(no_real_keys):
    """An S3 server on loopback, which AWS's settings point to."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([sys.executable, "-c", _S3_SERVER], **pipes) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key-id")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        yield endpoint
        server.kill()


@pytest.fixture
def bucket(s3_server):
    """The address of an empty bucket."""
    from pyarrow.fs import S3FileSystem

    name = f"bucket-{next(_BUCKETS)}"
    s3 = S3FileSystem(endpoint_override=s3_server, region="us-east-1", allow_bucket_creation=True)
    s3.create_dir(name)
    return f"s3://{name}"
