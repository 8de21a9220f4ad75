from compression import bz2, gzip, lzma, zstd

import pytest
from source_helpers import values

import nbsql

CSV = b"label,text\n" + b"".join(b"l%d,text number %d\n" % (n % 2, n) for n in range(500))
each_compression = pytest.mark.parametrize(
    ("ending", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)


@each_compression
def test_a_file_a_pipe_and_a_folder_of_documents(ending, library, tmp_path):
    # In two parts, as parallel compressors write it.
    packed = library.compress(CSV[:100]) + library.compress(CSV[100:])
    (path := tmp_path / f"a.csv.{ending}").write_bytes(packed)
    assert values(path) == values(packed) == values(CSV)

    (tmp_path / "documents" / "bug").mkdir(parents=True)
    (tmp_path / "documents" / "bug" / f"1.txt.{ending}").write_bytes(library.compress(b"app crashes"))
    assert values(tmp_path / "documents") == [("bug", "app crashes")]


@each_compression
def test_a_truncated_or_damaged_file_is_refused(ending, library):
    packed = library.compress(CSV)
    for broken in (packed[:-10], packed[:12] + bytes(20) + packed[32:]):
        with pytest.raises(nbsql.SourceError, match="damaged"):
            values(broken)


@each_compression
def test_the_limit_on_a_document_holds_for_what_a_small_file_unpacks_to(ending, library):
    with pytest.raises(nbsql.SourceError, match="limit of 256 MB"):
        values(library.compress(b"a" * 2**20) * 300, labelled=False, input_format="lines")
