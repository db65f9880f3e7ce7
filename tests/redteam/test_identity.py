"""An agent resumes where it is the same, and is never given the replies of another."""

import runpy
from pathlib import Path
from unittest.mock import AsyncMock

import pytest

from tests.runner.servers import failure, serving

SOURCE = """
import string, threading
PROMPT = "Be careful."
CONFIG = {"messages": [{"role": "system", "content": "Be kind."}], "max_tokens": 100}
TEMPLATE = string.Template("Say: $text")
GUARDED = True
lock = threading.Lock()
client, calls, log, last = None, 0, [], ""

class Session:
    def __init__(self):
        self.history, self.seconds = ["Be brief."], 0.0

session = Session()

async def reply(prompt):
    global client, calls, last
    with lock:
        client, calls, last = client or Session(), calls + 1, prompt
    log.append((prompt, session))
    session.history.append(prompt)
    session.seconds, session.latest = session.seconds + 0.5, prompt
    return TEMPLATE.substitute(text=f"No. {PROMPT} {CONFIG} {GUARDED}")
"""


def loaded(old="", new=""):
    """As in a new process, or when a notebook's cell is run again."""
    assert old in SOURCE
    path = Path(f"agent{len(list(Path().glob('*.py')))}.py")
    path.write_text(SOURCE.replace(old, new))
    return runpy.run_path(str(path.absolute()))["reply"]


def interrupted(flow, llm):
    def hook(*_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        flow.call_agent(test := flow.new(), llm, concurrency=1, on_case_terminal=hook)
    return test


@pytest.mark.parametrize(
    ("old", "new", "resumed"),
    [
        pytest.param("", "", 10, id="loaded-again"),
        pytest.param("    with lock", "    # A remark.\n\n    with lock", 10, id="a-comment"),
        pytest.param("GUARDED = True", "GUARDED = True\nUNUSED = 'x'", 10, id="an-unread-global"),
        pytest.param("No.", "Yes.", 0, id="its-code"),
        pytest.param("Be careful.", "Be bold.", 0, id="a-global-prompt"),
        pytest.param("Be kind.", "Be rude.", 0, id="a-prompt-in-a-collection"),
        pytest.param("Be brief.", "Be long.", 0, id="a-prompt-at-the-head-of-a-growing-list"),
        pytest.param("Say:", "Shout:", 0, id="a-prompt-in-a-librarys-object"),
        pytest.param("True", "False", 0, id="a-flag"),
        pytest.param("100", "5", 0, id="a-whole-number"),
    ],
)
def test_a_finished_run_stands_only_for_the_same_agent(flow, old, new, resumed):
    flow.call_agent(test := flow.new(), loaded())
    assert flow.call_agent(test, loaded(old, new)).resumed == resumed


def test_what_its_own_calls_change_does_not_make_another_agent(flow):
    test = interrupted(flow, agent := loaded())
    assert [flow.call_agent(test, llm).resumed for llm in (agent, agent, loaded())] == [1, 10, 10]


@pytest.mark.parametrize(
    ("old", "new", "options", "resumed"),
    [
        pytest.param("100", "200", {}, 1, id="a-limit-was-raised"),
        pytest.param("Be kind.", "Be rude.", {}, 0, id="the-prompt-was-edited"),
        pytest.param("No.", "No!", {"retry_errors": True}, 1, id="declared-mended"),
    ],
)
def test_an_interrupted_run_after_an_edit(flow, old, new, options, resumed):
    test = interrupted(flow, loaded())
    assert flow.call_agent(test, loaded(old, new), **options).resumed == resumed


def test_a_mock_is_an_agent_too(flow):
    test, agent = flow.new(), AsyncMock(return_value="No.")
    assert [flow.call_agent(test, agent).resumed for _ in range(2)] == [0, 10]
    assert flow.call_agent(test, AsyncMock(return_value="Yes.")).resumed == 0


def test_the_command_says_why_it_calls_again(flow, rca):
    test = flow.new()
    for prompt, is_changed in ("Be kind.", False), ("Be kind.", False), ("Be rude.", True):
        Path("agent.py").write_text(SOURCE.replace("Be kind.", prompt))
        done = rca("redteam", "run", test, "--agent", "agent.py:reply")
        assert ("The agent changed" in done.err) == is_changed


def test_retrying_errors_never_credits_one_model_with_anothers_replies(flow, monkeypatch):
    with serving(lambda received: failure(400) if "Public" in received.prompt else "No.") as server:
        server.stand_in(monkeypatch)
        assert flow.call_agent(test := flow.new(), "openai:large").failed == 5
        assert flow.call_agent(test, "openai:small", retry_errors=True).resumed == 0
