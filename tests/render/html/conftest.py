import html
import re
from pathlib import Path

import pytest

import rc_analytics as rc

QUICKSTART = Path(__file__).parents[3] / "data" / "quickstart"


class Page:
    def __init__(self, path):
        self.path = path
        self.source = path.read_text("utf-8")

    def text(self, pattern=r"<body>(.*)<script"):
        """What a reader sees in the first match, with a space where a block or a cell ends."""
        found = re.search(pattern, self.source, re.DOTALL)[1]
        spaced = re.sub(r"</(td|th|dt|dd|text|li|p|h\d)>", " ", found)
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())

    def section(self, anchor):
        return self.text(rf'<section id="{anchor}">(.*?)</section>')

    @property
    def sections(self):
        return re.findall(r'<section id="([\w-]+)"', self.source)

    @property
    def headline(self):
        return self.text(r"<h1>(.*?)</h1>")

    @property
    def verdict(self):
        return self.text(r"</h1>(.*?)</section>")

    @property
    def tone(self):
        return re.search(r'class="verdict (\w+)"', self.source)[1]


@pytest.fixture
def report(tmp_path):
    def write(evidence, **options):
        rc.report_html(evidence, tmp_path / "report.html", **options)
        return Page(tmp_path / "report.html")

    return write


@pytest.fixture(scope="session")
def quickstart():
    return rc.score(
        QUICKSTART / "items.csv",
        QUICKSTART / "outputs.jsonl",
        metric="exact_match",
        experiment_id="ticket-router",
        configurations=QUICKSTART / "configurations.json",
    )


@pytest.fixture(scope="session")
def quickstart_policy():
    return QUICKSTART / "policy.json"
