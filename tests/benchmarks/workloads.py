"""What there is to score. A workload's files depend on its fields alone, so they are cached."""

import hashlib
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.benchmarks.forms import FORMS

METRICS = {
    "classify": "exact_match",
    "write": "exact_match",
    "summarize": "similarity",
    "extract": "json_field_accuracy",
}
LOGS = {
    "inspect": ("log.eval",),
    "promptfoo": ("log.json",),
    "lm-eval": ("results_*.json",),
    "openai-batch": ("log.jsonl", "--items", "items.jsonl", "--metric", "exact_match"),
}
"""The tasks that are another tool's log, with the arguments that import it."""
_SCRIPTS = dict.fromkeys(LOGS, "generate_log.py") | {"journals": "generate_journals.py"}


@dataclass(frozen=True)
class Workload:
    task: str
    items: int
    candidates: int = 2
    shuffled: bool = False
    """Outputs in no order at all. Otherwise they stray only a little from the items' order."""
    ascii: bool = True
    messy: bool = False
    """JSON whose keys differ from item to item, with some outputs cut short."""
    judged: bool = False
    """Outputs come with a `score`."""
    lines: bool = False
    """Line-aligned text files, in place of tables."""
    metadata: int = 0
    """How many further columns the items have."""
    form: str | None = None
    """One of `FORMS`, in place of items.csv and outputs.jsonl."""
    seed: int = 1

    def __str__(self):
        return f"{self.form or self.task}, {self.items * self.candidates:,} outputs"

    def written(self, cache: Path) -> Path:
        """The folder that holds this workload's files."""
        script = Path(__file__).with_name(_SCRIPTS.get(self.task, "generate.py"))
        fields = json.dumps(asdict(self) | {"files": self.form and FORMS[self.form].files})
        key = hashlib.sha256(fields.encode() + script.read_bytes()).hexdigest()[:8]
        folder = cache / f"{self.task}-{self.items}-{key}"
        if not folder.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                # Apart, because a child's peak memory starts from that of its parent.
                subprocess.run([sys.executable, script, fields], cwd=draft, check=True)
                draft.rename(folder)
        return folder
