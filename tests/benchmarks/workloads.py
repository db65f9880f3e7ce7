"""What there is to score. A workload's files depend on its fields alone, so they are cached."""

import hashlib
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

GENERATOR = Path(__file__).with_name("generate.py")
METRICS = {"classify": "exact_match", "summarize": "similarity", "extract": "json_field_accuracy"}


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
    seed: int = 1

    def written(self, cache: Path) -> Path:
        """The folder that holds this workload's files."""
        fields = json.dumps(asdict(self))
        key = hashlib.sha256(fields.encode() + GENERATOR.read_bytes()).hexdigest()[:8]
        folder = cache / f"{self.task}-{self.items}-{key}"
        if not folder.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                # Apart, because a child's peak memory starts from that of its parent.
                subprocess.run([sys.executable, GENERATOR, fields], cwd=draft, check=True)
                draft.rename(folder)
        return folder
