"""Other tools' logs. A new tool is a module with a `read`, and a line here."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rc_analytics.formats.logs import inspect_ai, lm_eval, openai_batch, promptfoo
from rc_analytics.formats.logs.log import Log


class Tool(NamedTuple):
    read: Callable[[Sequence[Path]], Iterator[Log]]
    names: tuple[str, ...]
    """What its logs are called, for finding them in a folder."""


TOOLS = {
    "inspect": Tool(inspect_ai.read, ("*.eval", "[0-9]*T*.json")),
    "promptfoo": Tool(promptfoo.read, ("*.json",)),
    "lm-eval": Tool(lm_eval.read, ("samples_*.jsonl*", "*/samples_*.jsonl*")),
    "openai-batch": Tool(openai_batch.read, ("*.jsonl", "*.jsonl.gz")),
}
