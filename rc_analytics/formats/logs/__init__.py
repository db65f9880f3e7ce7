"""Other tools' logs. A new tool is a module with a `read`, and a line here."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rc_analytics.formats.logs import inspect_ai, lm_eval, openai_batch, promptfoo
from rc_analytics.formats.logs.log import Log

TOOLS: dict[str, Callable[[Sequence[Path]], Iterator[Log]]] = {
    "inspect": inspect_ai.read,
    "promptfoo": promptfoo.read,
    "lm-eval": lm_eval.read,
    "openai-batch": openai_batch.read,
}
