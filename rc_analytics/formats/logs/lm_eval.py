"""What `lm_eval --log_samples` writes: `samples_TASK_TIME.jsonl` beside `results_TIME.json`."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from rc_analytics.configuration import Configuration
from rc_analytics.documents import convert
from rc_analytics.errors import InputError
from rc_analytics.formats.logs.log import Log, Sample, text_of
from rc_analytics.formats.logs.records import read_record, read_records
from rc_analytics.formats.logs.secrets import without_addresses

_FIX = "give a samples_*.jsonl or results_*.json file from `lm_eval --log_samples`"
_SAMPLES = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(\.gz)?")


class _Request(Struct):
    arg_1: Any = None
    """The continuation whose likelihood is asked, or the settings of a generation."""


class _Line(Struct):
    doc_id: int
    doc: Any
    resps: list[list[Any]]
    target: Any = None
    arguments: dict[str, _Request] = {}


class _Scored(Struct):
    doc_id: int
    filter: str = "none"
    metrics: list[str] | None = None


class _Count(Struct):
    effective: int | None = None


class _Run(Struct):
    model: str | None = None
    model_args: str | dict[str, Any] | None = None


class _Task(Struct):
    doc_to_text: Any = None
    num_fewshot: int | None = None
    generation_kwargs: dict[str, Any] | None = None


class _Results(Struct):
    config: _Run
    configs: dict[str, _Task] = {}
    counts: dict[str, _Count] = field(default={}, name="n-samples")
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    model_name: str | None = None
    system_instruction: str | None = None
    git_hash: str | None = None


def read(paths: Sequence[Path]) -> Iterator[Log]:
    return map(_log, dict.fromkeys(file for path in paths for file in _sample_files(path)))


def _sample_files(path: Path) -> list[Path]:
    if not (named := re.fullmatch(r"results_(.+)\.json", path.name)):
        return [path]
    if files := sorted(path.parent.glob(f"samples_*_{glob.escape(named[1])}.jsonl*")):
        return files
    raise InputError(path, "no samples file stands beside it", "run lm_eval with --log_samples")


def _log(path: Path) -> Log:
    named = _SAMPLES.fullmatch(path.name)
    task = named["task"] if named else ""
    beside = path.with_name(f"results_{named['time']}.json") if named else None
    log = Log(path, task=task or None)
    if beside and beside.exists():
        results = read_record(beside, _Results, _FIX)
        log.paths.append(beside)
    else:
        results = _Results(_Run())
        log.gaps.append("no results file beside it says how many samples the run had")
    configuration = _configuration(results, task, log)
    name = configuration.model if configuration else path.resolve().parent.name or path.stem
    log.candidates[name] = configuration

    # A document has a line for each filter, and those lines stand far apart.
    scores = _scores(path, results.higher_is_better.get(task, {}))
    for place, line in read_records(path, _Line, _FIX):
        if line.doc_id in scores:
            output, reference = _answer(line, place)
            log.add(
                Sample(
                    place=place,
                    candidate_id=name,
                    item_id=str(line.doc_id),
                    input=text_of(line.doc) or "",  # not the prompt, which is the candidate's
                    references=[reference] if reference else [],
                    output=output,
                    scores=scores.pop(line.doc_id),
                )
            )
    log.expect(results.counts.get(task, _Count()).effective)
    return log


def _scores(path: Path, directions: dict[str, bool | None]) -> dict[int, dict[str, float | None]]:
    """Each document's scores, named `metric,filter` as lm-eval names them."""
    scores: dict[int, dict[str, float | None]] = defaultdict(dict)
    for place, fields in read_records(path, dict[str, Any], _FIX):
        line = convert(fields, _Scored, place, fix=_FIX, code="invalid_input")
        own = scores[line.doc_id]
        for metric in line.metrics or [key for key in fields if key != "doc_id"]:
            # Corpus metrics log pairs of texts, and a lower perplexity is the better one.
            if isinstance(fields.get(metric), int | float) and directions.get(metric) is not False:
                name = metric if line.filter == "none" else f"{metric},{line.filter}"
                if name in own and line.metrics:
                    problem = f"the document {line.doc_id} is repeated"
                    raise InputError(place, problem, "keep each run in a file of its own")
                own.setdefault(name, float(fields[metric]))  # old logs do not name the filter
    return scores


def _answer(line: _Line, place: str) -> tuple[str | None, str | None]:
    """The output and reference. Where choices were ranked, both are the index of a choice."""
    target, firsts = text_of(line.target), [replies[0] for replies in line.resps if replies]
    if len(firsts) < 2 or not all(isinstance(first, list) for first in firsts):
        return text_of(firsts[0]) if firsts else None, target
    try:
        likelihoods = [float(first[0]) for first in firsts]
    except (IndexError, TypeError, ValueError):
        raise InputError(f"{place}, resps", "a likelihood is not a number", _FIX) from None
    choices = [str(request.arg_1).strip() for request in line.arguments.values()]
    if target and not target.isdigit() and target.strip() in choices:
        target = str(choices.index(target.strip()))
    return str(likelihoods.index(max(likelihoods))), target


def _configuration(results: _Results, task: str, log: Log) -> Configuration | None:
    run, own = results.config, results.configs.get(task, _Task())
    if not run.model:
        return None
    arguments = run.model_args or {}
    if isinstance(arguments, str):
        arguments = dict(pair.strip().partition("=")[::2] for pair in arguments.split(","))
    settings = {"num_fewshot": own.num_fewshot, "model_args": arguments}
    return Configuration(
        provider=run.model,
        model=without_addresses(results.model_name or run.model),
        params=log.secrets.public((own.generation_kwargs or {}) | settings),
        prompt=text_of(own.doc_to_text),
        system_prompt=results.system_instruction,
        source_revision=results.git_hash,
        endpoint_revision=None,
    )
