"""Seconds and peak memory of tokenizing a large corpus and training on it, by the real command."""

import argparse
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import OPTBENCH, command, elsewhere

FORMATS = ("txt", "jsonl", "jsonl.zst", "parquet")


def documents(megabytes: int) -> Iterator[str]:
    """Twenty random paragraphs of the installed prose at a time, each time with an emoji."""
    from optbench.data.text.prose import read_book

    paragraphs, choices, left = read_book().split("\n"), random.Random(0).choices, megabytes * 10**6
    while left > 0:
        document = "\n".join(choices(paragraphs, k=20)) + " 😀\n"
        left -= len(document.encode())
        yield document


def write(path: Path, megabytes: int) -> None:
    """One file, and for Parquet one row group, which is the hardest to read in little memory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if path.suffix == ".parquet":
        table = pa.table({"text": pa.array(documents(megabytes), pa.large_string())})
        pq.write_table(table, path, row_group_size=len(table), compression="none")
        return
    with pa.output_stream(path, buffer_size=2**20) as file:
        for document in documents(megabytes):
            line = document if path.suffix == ".txt" else json.dumps({"text": document}) + "\n"
            file.write(line.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["parquet"])
    parser.add_argument("--tokenizer", default="distilbert/distilgpt2")
    options = parser.parse_args()
    print("| Format | Text (MB) | Cache | Seconds | Peak memory (MB) |\n|---|---|---|---|---|")
    for suffix in options.formats:
        with tempfile.TemporaryDirectory() as folder:
            corpus, recipe = Path(folder, f"corpus.{suffix}"), Path(folder, "corpus.yaml")
            elsewhere(write, corpus, options.megabytes)
            settings = {
                "data": {"type": "text", "path": corpus.name, "tokenizer": options.tokenizer},
                "model": {"type": "gpt", "layers": 1, "width": 16, "heads": 1, "context": 32},
                "train": {"steps": 100, "batch_size": 8, "eval_every": 50, "eval_examples": 64},
                "optimizers": {"adamw": {"learning_rate": 0.01}},
                "seeds": 1,
            }
            recipe.write_text(json.dumps(settings))
            for cache in ("empty", "filled"):
                seconds, peak = command(*OPTBENCH, "run", recipe, cache=Path(folder, "cache"))
                row = (
                    f"| {suffix} | {options.megabytes:,} | {cache} | {seconds:.1f} | {peak:,.0f} |"
                )
                print(row, flush=True)


if __name__ == "__main__":
    main()
