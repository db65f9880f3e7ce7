import pytest

from rc_analytics import RunStoppedError, evaluate
from rc_analytics.runner.budget import Allowance, worst_case
from rc_analytics.runner.evaluate import Evaluation
from rc_analytics.runner.prices import Prices
from rc_analytics.runner.providers import Audio, Request
from tests.runner.experiments import candidate, experiment
from tests.runner.servers import chat

BY_REPLY = {"openai:*": {"input_per_million": 0, "output_per_million": 1_000}}
TEN_CENTS = candidate("a", params={"max_tokens": 100})
TEXT = Request("é" * 55)  # 110 bytes, and with the settings and the framing, under 192 tokens


def costing(cents):
    return chat("x", usage={"prompt_tokens": 1, "completion_tokens": 10 * cents})


@pytest.mark.parametrize(
    ("model", "params", "request_", "dollars"),
    [
        ("openai:gpt-4o-mini", {"max_tokens": 100}, TEXT, (192 * 0.15 + 100 * 0.6) / 1e6),
        ("anthropic:claude-haiku-4-5", {}, TEXT, (192 * 1.25 + 4_096 * 5) / 1e6),
        ("whisper:whisper-1", {}, Request(audio=Audio(None, 59.5)), 0.006),
        ("demo:any", {"replies": {}}, TEXT, 0),
        ("openai:gpt-4o-mini", {}, TEXT, None),
        ("openai:gpt-4o-mini", {"max_tokens": -1}, TEXT, None),
        ("openai:gpt-4o-mini", {"max_tokens": 9, "web_search_options": {}}, TEXT, None),
        ("openai:gpt-4o-mini", {"max_tokens": 9}, Request(image=b"PNG"), None),
        ("openai:unheard-of", {"max_tokens": 9}, TEXT, None),
    ],
)
def test_the_worst_case_follows_from_the_published_prices(model, params, request_, dollars):
    worst = worst_case(Prices({}), *model.split(":"), params, request_)
    assert worst == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("script", "cap", "calls"),
    [
        pytest.param([costing(10)], 0.09, 0, id="a-first-call-cannot-pass-it"),
        pytest.param([costing(1), costing(10)], 0.25, 3, id="nor-can-one-dearer-than-any-before"),
        pytest.param([chat("late", delay=5)], 0.25, 2, id="a-call-that-timed-out-may-be-billed"),
    ],
)
def test_an_allowance_holds(serve, script, cap, calls):
    server = serve(script)
    options = {"prices": BY_REPLY, "timeout": 1 if script[0].delay else None}
    with pytest.raises(RunStoppedError, match=r"could cost \$0.1\."):
        Evaluation(experiment(TEN_CENTS, items=9), Allowance(cap), **options).run()
    assert len(server.requests) == calls


def test_a_run_that_costs_less_than_its_cap_ends_though_no_worst_case_fits(serve):
    serve([costing(1)])
    evidence = evaluate(experiment(TEN_CENTS, items=9), prices=BY_REPLY, max_cost=0.09)
    assert evidence.ranking[0].total_cost_usd == pytest.approx(0.09)


def test_one_call_at_most_passes_a_runs_own_cap(serve):
    server = serve([costing(1), costing(10)])
    with pytest.raises(RunStoppedError, match=r"\$0.11 of \$0.09 is spent"):
        evaluate(experiment(TEN_CENTS, items=9), prices=BY_REPLY, max_cost=0.09)
    assert len(server.requests) == 2
