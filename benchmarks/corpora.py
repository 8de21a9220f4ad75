"""The public corpora at their own size or enlarged, as Parquet files and as tables."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from support.corpora import FOLDER, corpus

_WORD = re.compile(r"([^\W_]+)")


@dataclass(frozen=True)
class Corpus:
    name: str
    copies: int = 1
    label_splits: int = 1
    """Each label becomes this many, by the copy that a document is in."""

    def __str__(self) -> str:
        size = f" × {self.copies}" if self.copies > 1 else ""
        return f"{self.name}{size}" + (f", each label split {self.label_splits} ways" if self.label_splits > 1 else "")

    def parts(self) -> dict[str, tuple[list[str], list[str]]]:
        """The labels and texts of train and test. A corpus that comes whole gives every fifth document to test."""
        if (FOLDER / self.name / "train.csv.gz").exists():
            return {part: corpus(self.name, part)[1:] for part in ("train", "test")}
        _, *columns = corpus(self.name, "all")
        train = [[value for index, value in enumerate(column) if index % 5] for column in columns]
        return {"train": (train[0], train[1]), "test": (columns[0][::5], columns[1][::5])}

    def splits(self) -> list[dict[str, tuple[list[str], list[str]]]]:
        """Its own split or, of a corpus that comes whole, four: each quarter is held out in turn."""
        if (FOLDER / self.name / "train.csv.gz").exists():
            return [self.parts()]
        _, labels, texts = corpus(self.name, "all")

        def without(quarter: int, column: list[str]) -> list[str]:
            return [value for index, value in enumerate(column) if index % 4 != quarter]

        return [
            {"train": (without(n, labels), without(n, texts)), "test": (labels[n::4], texts[n::4])} for n in range(4)
        ]

    def file(self, folder: Path, part: str) -> Path:
        path = folder / f"{self.name}-{self.copies}-{self.label_splits}-{part}.parquet"
        if not path.exists():
            labels, texts = self.parts()[part]
            many = _enlarged(texts, self.copies)
            suffixes = [f"/{copy % self.label_splits}" * (self.label_splits > 1) for copy in range(self.copies)]
            columns = {"id": range(len(many)), "label": [label + s for s in suffixes for label in labels], "text": many}
            pq.write_table(pa.table({name: pa.array(values) for name, values in columns.items()}), path)
        return path

    def load(self, folder: Path, url: str) -> None:
        """As the tables train and test, with no index and no statistics."""
        files = {part: self.file(folder, part) for part in ("train", "test")}
        if "://" not in url:
            Path(url).unlink(missing_ok=True)
            with duckdb.connect(url) as embedded:
                for part, path in files.items():
                    embedded.execute(f"CREATE TABLE {part} AS FROM '{path}'")
            return
        with psycopg.connect(url) as connection:
            for part, path in files.items():
                connection.execute(
                    f"DROP TABLE IF EXISTS {part}; CREATE TABLE {part} (id bigint, label text, text text)"
                )
                with connection.cursor().copy(f"COPY {part} FROM STDIN") as copy:
                    for batch in pq.ParquetFile(path).iter_batches():
                        for values in zip(*batch.to_pydict().values(), strict=True):
                            copy.write_row(values)


def _enlarged(texts: list[str], copies: int) -> list[str]:
    """Copy n respells one in √n of the words that occur once, so that the vocabulary grows as Heaps' law has it."""
    pieces = [_WORD.split(text) for text in texts]
    counts = Counter(word.lower() for each in pieces for word in each[1::2])
    rare = [[i for i in range(1, len(each), 2) if counts[each[i].lower()] == 1] for each in pieces]
    result = list(texts)
    for copy in range(2, copies + 1):
        for each, places in zip(pieces, rare, strict=True):
            changed = list(each)
            for place in places:
                word = each[place]
                if zlib.crc32(f"{copy}{word}".encode()) < 2**32 / copy**0.5:
                    is_han = "一" <= word[0] <= "龥"
                    changed[place] = (
                        chr(0x4E00 + (ord(word[0]) + copy) % 3000) + word[1:] if is_han else f"{word}x{copy}"
                    )
            result.append("".join(changed))
    return result
