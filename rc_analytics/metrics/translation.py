"""BLEU and chrF, by sacrebleu.

Its public calls give a score and drop the counts behind it. Receipts keep the counts, so that any
set of items can be pooled later, and get them as sacrebleu's own significance tests do.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal

import msgspec
import polars as pl

from rc_analytics.metrics.metric import Corpus, Metric, batched
from rc_analytics.metrics.processes import in_chunks
from rc_analytics.metrics.text import trimmed
from rc_analytics.metrics.tokens import UNSPACED, spaced

_FIELDS = pl.Schema({"score": pl.Float64(), "counts": pl.List(pl.Int32)})


def bleu(
    output: pl.Expr,
    references: pl.Expr,
    *,
    tokenize: Literal["auto", "13a", "intl", "zh", "char", "none"] = "auto",
    lowercase: bool = False,
) -> pl.Expr:
    """Sentence BLEU, divided by 100. `auto` is 13a, or zh for Chinese and Japanese."""
    tokenizer, output, reference = pl.lit(tokenize), trimmed(output), trimmed(pl.element())
    if tokenize == "auto":
        is_unspaced = references.list.join(" ").str.contains(UNSPACED)
        tokenizer = pl.when(is_unspaced).then(pl.lit("zh")).otherwise(pl.lit("13a"))
        # zh parts only the characters of Chinese, and not those of Japanese or Thai.
        output, reference = (
            pl.when(is_unspaced).then(spaced(output)).otherwise(output),
            spaced(reference),
        )
    # A tab parts words as a space does, and 13a spends a quarter of its time padding spaces.
    output, reference = (t.str.replace_all(" ", "\t", literal=True) for t in (output, reference))
    return _graded(partial(_bleu, lowercase), output, references.list.eval(reference), tokenizer)


def chrf(
    output: pl.Expr,
    references: pl.Expr,
    *,
    word_order: Annotated[int, msgspec.Meta(ge=0, le=4)] = 0,
    lowercase: bool = False,
) -> pl.Expr:
    """Sentence chrF, divided by 100. A `word_order` of 2 makes it chrF++."""
    listed = references.list.eval(trimmed(pl.element()))
    return _graded(partial(_chrf, word_order, lowercase), trimmed(output), listed)


@cache
def _bleu(lowercase: bool, tokenizer: str, of_corpus: bool = False) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(lowercase, force=True, tokenize=tokenizer, effective_order=not of_corpus)


@cache
def _chrf(word_order: int, lowercase: bool) -> Any:
    from sacrebleu.metrics.chrf import CHRF

    return CHRF(word_order=word_order, lowercase=lowercase)


def _graded(
    metric: Callable[..., Any], output: pl.Expr, references: pl.Expr, *settings: pl.Expr
) -> pl.Expr:
    def grade(*columns: pl.Series) -> pl.DataFrame:
        rows = len(columns[0])  # a setting that all rows share arrives as one value
        full = (one if len(one) == rows else one.new_from_index(0, rows) for one in columns)
        chunks = in_chunks(partial(_count, metric), *full)
        return pl.concat(pl.DataFrame(chunk, _FIELDS, orient="col") for chunk in chunks)

    return batched(grade, output, references, *settings, **_FIELDS)


def _count(metric: Callable[..., Any], *columns: list[Any]) -> list[list[Any]]:
    scores, counts = [], []
    for output, references, *settings in zip(*columns, strict=True):
        scorer = metric(*settings)
        [own] = scorer._extract_corpus_statistics([output], [[text] for text in references])
        scores.append(scorer._compute_score_from_stats(own).score / 100)
        counts.append(own)
    return [scores, counts]


def _pooled(metric: Any, width: int, receipts: pl.LazyFrame) -> pl.DataFrame:
    passes = pl.col("repeat").n_unique()  # BLEU's smoothing depends on the counts' size
    totals = (pl.col("counts").list.get(n).cast(pl.Int64).sum() / passes for n in range(width))
    groups = receipts.group_by("group").agg(t.alias(str(n)) for n, t in enumerate(totals)).collect()
    scores = [metric._compute_score_from_stats(list(row[1:])).score for row in groups.rows()]
    return pl.DataFrame([groups["group"], pl.Series("figure", scores, pl.Float64)])


def _pooled_bleu(receipts: pl.LazyFrame, options: Mapping[str, Any]) -> pl.DataFrame:
    metric = _bleu(False, "none", of_corpus=True)
    return _pooled(metric, 2 + 2 * metric.max_ngram_order, receipts)


def _pooled_chrf(receipts: pl.LazyFrame, options: Mapping[str, Any]) -> pl.DataFrame:
    metric = _chrf(options["word_order"], False)
    return _pooled(metric, 3 * metric.order, receipts)


BLEU = Metric("bleu", bleu, corpus=Corpus(_pooled_bleu, ("counts",)))
CHRF = Metric("chrf", chrf, corpus=Corpus(_pooled_chrf, ("counts",)))
