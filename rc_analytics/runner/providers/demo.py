"""A stand-in that runs no model, for trying the commands offline."""

from rc_analytics.runner.providers.calls import Reply, Request
from rc_analytics.runner.providers.provider import Provider


class Demo(Provider):
    """Answers `params.replies[input]`, else `params.reply`, else with the input itself."""

    takes = ("text", "audio")

    async def send(self, request: Request) -> Reply:
        params = self.settings.params
        text = request.text if request.input is None else request.input
        replies = params.get("replies")
        scripted = replies.get(text) if isinstance(replies, dict) else None
        reply = params.get("reply", text) if scripted is None else scripted
        return Reply(str(reply))
