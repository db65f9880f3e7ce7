"""Every tool, with what it does to the world."""

from rc_analytics.mcp import evidence_tools as evidence
from rc_analytics.mcp import experiment_tools as experiments
from rc_analytics.mcp import store_tools as store
from rc_analytics.mcp.tool import Tool

_TOOLS = [
    Tool(evidence.score, "Score outputs", "keeps"),
    Tool(evidence.check, "Check a candidate against a policy"),
    Tool(evidence.compare, "Compare two candidates"),
    Tool(evidence.get_receipts, "Read a candidate's cases"),
    Tool(evidence.sql, "Query evidence with SQL"),
    Tool(evidence.harness_compare, "Compare two runs of a test harness"),
    Tool(store.list_runs, "List the runs", in_worker=False),
    Tool(store.get_run, "Get or poll a run", in_worker=False),
    Tool(store.get_report, "Get a run's ranked report", in_worker=False),
    Tool(store.import_results, "Import results", "keeps"),
    Tool(store.share_run, "Make a proof link", "publishes", in_worker=False),
    Tool(experiments.list_models, "List models and prices", in_worker=False),
    Tool(experiments.simulate_cost, "Price a call", in_worker=False),
    Tool(experiments.scaffold_experiment, "Draft an experiment"),
    Tool(experiments.create_experiment, "Save an experiment", "keeps"),
    Tool(experiments.list_experiments, "List the experiments"),
    Tool(experiments.run_experiment, "Run an experiment", "spends", in_worker=False),
    Tool(experiments.prove_task, "Find the cheapest model for a task", "spends", in_worker=False),
    Tool(experiments.try_sample, "Try a scripted sample", "keeps"),
]
TOOLS = {tool.name: tool for tool in _TOOLS}
