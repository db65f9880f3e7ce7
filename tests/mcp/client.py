"""The MCP SDK's own client, over stdio, for code that is not async."""

import json
import os
import sys
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters


class Agent:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def __call__(self, tool, /, **arguments):
        """The reply of a call that must succeed."""
        result = self.result(tool, arguments)
        assert not result.is_error, result.structured_content
        return result.structured_content

    def error(self, tool, /, **arguments):
        result = self.result(tool, arguments)
        assert result.is_error, result.structured_content
        return result.structured_content

    def result(self, tool, arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        assert json.loads(result.content[0].text) == result.structured_content
        return result


@contextmanager
def connected(folder, *flags, **variables):
    command = ["-P", "-m", "rc_analytics", "mcp", *map(str, (folder, *flags))]
    server = StdioServerParameters(command=sys.executable, args=command, env=os.environ | variables)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):
        yield Agent(portal, client)
