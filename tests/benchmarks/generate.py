"""Write a workload, given as JSON, into the working directory."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

BLOCK_ITEMS = 10_000
LATIN = "aaabcdeeefghiiklmnnooprssttuw"
MIXED = "aeinrstéèüñøабвгдежзиклмн的一是在人中あいうえお"
LABELS = ["billing", "account", "technical", "shipping", "refund", "résiliation"]
MIXED_LABELS = ["счёт", "账户", "technische störung", "配送", "devolución", "résiliation"]
SPOKEN = ["it's", "don't", "Dr.", "um,", "well,", "and", "one", "twenty five", "$1,200", "colour"]
LANGUAGES = ["en", "es", "de", "fr", "pt", "ja", "zh", "ru"]
COPY_OPTIONS = {".json": "(array)", ".tsv": "(delimiter '\t')", ".txt": "(header false)"}


class Maker:
    """Each task is a method that returns references, and a function from error rate to outputs."""

    def __init__(self, workload):
        self.workload = workload
        self.rng = np.random.default_rng(workload.seed)
        letters = list(LATIN if workload.ascii else MIXED)
        lengths = self.rng.integers(2, 10, 5_000)
        self.words = pl.Series(["".join(self.rng.choice(letters, n)) for n in lengths])

    def pick(self, values, count):
        return pl.Series(values)[self.rng.integers(len(values), size=count)]

    def chance(self, rate, count):
        return pl.Series(self.rng.random(count) < rate)

    def spoil(self, values, rate, others):
        wrong = self.chance(rate, len(values))
        return self.pick(others, len(values)).zip_with(wrong, values)

    def phrases(self, count, length):
        return joined(self.pick(self.words, count * length), np.full(count, length))

    def labels(self, count, labels, reply):
        truths = self.pick(labels, count)
        return truths, lambda rate: reply(self.spoil(truths, rate, labels))

    def texts(self, count, shortest, longest, between=" "):
        lengths = self.rng.integers(shortest, longest + 1, count)
        words = self.pick(self.words, lengths.sum())

        def outputs(rate):
            return joined(self.spoil(words, rate, self.words), lengths, between)

        return joined(words, lengths, between), outputs

    def classify(self, count):
        labels = LABELS if self.workload.ascii else MIXED_LABELS
        return self.labels(count, labels, lambda label: label.str.to_titlecase())

    def choose(self, count):
        return self.labels(count, list("ABCD"), lambda x: self.phrases(count, 8) + ". Answer: " + x)

    def calculate(self, count):
        return self.labels(count, pl.Series(range(100_000)).cast(str), lambda n: "$" + n + ".00")

    def tag(self, count):
        return self.texts(count, 2, 6, between=", ")

    def translate(self, count):
        return self.texts(count, 10, 30)

    def summarize(self, count):
        return self.texts(count, 30, 90)

    def write(self, count):
        return self.texts(count, 500, 1_500)

    def dictate(self, count):
        """Sentences as a transcript has them, with capitals, punctuation and spoken numbers."""
        plain, self.words = self.words, pl.concat([self.words, pl.Series(SPOKEN * 40)])
        references, outputs = self.texts(count, 10, 30)
        self.words = plain
        return references + ".", lambda rate: outputs(rate).str.to_titlecase()

    def extract(self, count):
        values = {
            "vendor": '"' + self.phrases(count, 1) + '"',
            "total": pl.Series(self.rng.integers(100_000, size=count) / 100).round(2).cast(str),
            "quantity": self.pick(range(2, 10), count).cast(str),
            "paid": self.pick(["true", "false"], count),
            "city": '"' + self.phrases(count, 1) + '"',
            "note": '"' + self.phrases(count, 3) + '"',
        }
        endings = ['": ']
        if self.workload.messy:
            endings += [f'_{word}": ' for word in self.words[:30]] + [None] * 8  # None: no such key
        keys = {name: f'"{name}' + self.pick(endings, count) for name in values}
        keys["vendor"] = keys["vendor"].fill_null('"vendor": ')

        def outputs(rate):
            texts = objects(keys[k] + self.spoil(values[k], rate, ['"?"']) for k in reversed(keys))
            cut = self.chance(0.02 if self.workload.messy else 0, count)
            return texts.str.head(-5).zip_with(cut, texts)

        return objects(keys[name] + values[name] for name in keys), outputs

    def block(self, start, count, error_rates):
        ids = "case-" + pl.int_range(start, start + count, eager=True).cast(str).str.zfill(8)
        references, answer = getattr(self, self.workload.task)(count)
        items = {
            "item_id": ids,
            "input": self.phrases(count, 20),
            "reference": references,
            "language": self.pick(LANGUAGES, count),
        }
        for number in range(self.workload.metadata):
            items[f"note_{number}"] = self.pick(self.words if number % 2 else range(1_000), count)
        outputs = [
            {
                "candidate_id": name,
                "item_id": ids,
                "output": answer(rate),
                "latency_ms": self.rng.integers(100, 901, count),
                "cost_usd": self.rng.integers(1_000, size=count) / 1e6,
            }
            | ({"score": self.rng.random(count).round(2)} if self.workload.judged else {})
            for name, rate in error_rates.items()
        ]
        return pl.DataFrame(items), pl.concat(map(pl.DataFrame, outputs))


def joined(words, lengths, between=" "):
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, words.to_arrow())).list.join(between)


def objects(members):
    inside = pl.concat_str(list(members), separator=", ", ignore_nulls=True)
    return pl.select("{" + inside + "}").to_series()


def write_lines(workload):
    references, answer = getattr(Maker(workload), workload.task)(workload.items)
    for name, texts in {"reference.txt": references, "head.txt": answer(0.08)}.items():
        texts.to_frame().write_csv(name, include_header=False, quote_style="never")


def write_tables(workload):
    maker = Maker(workload)
    names = ["base", "head", *(f"other-{n}" for n in range(2, workload.candidates))]
    error_rates = {name: 0.05 + 0.03 * (number % 10) for number, name in enumerate(names)}
    size = workload.items if workload.shuffled else BLOCK_ITEMS // -(-len(names) // 10)
    with Path("items.csv").open("wb") as table, Path("outputs.jsonl").open("wb") as lines:
        for start in range(0, workload.items, size):
            items, outputs = maker.block(start, min(size, workload.items - start), error_rates)
            items.write_csv(table, include_header=not start)
            outputs[maker.rng.permutation(outputs.height)].write_ndjson(lines)
    unset = dict.fromkeys(["prompt", "system_prompt", "source_revision", "endpoint_revision"])
    declared = {name: {"provider": "bench", "model": name, "params": {}, **unset} for name in names}
    Path("configurations.json").write_text(json.dumps(declared))


def rewrite(files):
    """Put the given files, each from its query, in place of the tables."""
    database = duckdb.connect()
    database.sql("""
        create table items as from 'items.csv';
        create table outputs as from 'outputs.jsonl';
        create view wide as from items join (
            from (select item_id, candidate_id, output from outputs)
            pivot (first(output) for candidate_id in ('base', 'head'))
        ) using (item_id)""")
    for name in ("items.csv", "outputs.jsonl"):
        Path(name).unlink()
    for name, query in files.items():
        if name.endswith(".xlsx"):
            write_sheet(name, database.sql(query))
            continue
        options = "" if name == "request.json" else COPY_OPTIONS.get(Path(name).suffix, "")
        database.sql(f"copy ({query}) to '{name}' {options}")


def write_sheet(name, rows):
    import xlsxwriter

    with xlsxwriter.Workbook(name) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([rows.columns, *rows.fetchall()]):
            sheet.write_row(number, 0, row)


if __name__ == "__main__":
    asked = SimpleNamespace(**json.loads(sys.argv[1]))
    (write_lines if asked.lines else write_tables)(asked)
    if asked.files:
        rewrite(asked.files)
