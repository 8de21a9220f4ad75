"""The models, their documents and occurrences, and the counts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

BLOCK_WIDTH = 32


def _iceberg_table(schema: str | None, name: str, *columns: sa.Column[Any]) -> None:
    """A write appends batches of rows, and commits by listing them in the model's row. A drop leaves that row blank."""
    dialect = op.get_context().dialect
    quote = dialect.identifier_preparer.quote_identifier
    listed = ", ".join(f"{quote(column.name)} {column.type.compile(dialect)}" for column in columns)
    if name == "_models":
        rest = "generation BIGINT, batches MAP(VARCHAR, ARRAY(BIGINT))) WITH (format_version = 2)"
    else:
        rest = "batch BIGINT) WITH (format_version = 2, partitioning = ARRAY['model_id', 'batch'])"
    op.execute(f"CREATE TABLE {quote(str(schema))}.{name} ({listed}, {rest}")


def upgrade() -> None:
    schema = op.get_context().version_table_schema
    engine = op.get_context().dialect.name
    postgres = engine == "postgresql"
    trino = engine == "trino"
    # Byte order is code-point order, and the fastest to compare.
    name = sa.Text(collation="C") if postgres else sa.Text()

    def table(table_name: str, key: list[str], *columns: sa.Column[Any]) -> None:
        if trino:
            _iceberg_table(schema, table_name, column("model_id", sa.Integer()), *columns)
            return
        # Writers of a model take turns and keep the keys unique themselves. Only PostgreSQL reads through an index.
        constraints = [sa.PrimaryKeyConstraint(*key)] if postgres and key else []
        op.create_table(table_name, column("model_id", sa.Integer()), *columns, *constraints, schema=schema)

    def column(column_name: str, kind: sa.types.TypeEngine[Any], nullable: bool = False) -> sa.Column[Any]:
        return sa.Column(column_name, kind, nullable=nullable, autoincrement=False)

    def sums() -> list[sa.Column[Any]]:
        return [
            column("documents", sa.BigInteger()),
            column("occurrences", sa.BigInteger()),
            column("extra_documents", sa.DECIMAL(38, 18), nullable=True),
            column("extra_occurrences", sa.DECIMAL(38, 18), nullable=True),
        ]

    table(
        "_models",
        ["model_id"],
        column("model", sa.Text()),
        column("version", sa.BigInteger()),
        column("event_model", sa.Text()),
        column("alpha", sa.Double()),
        column("smoothing", sa.Text()),
        column("priors", sa.Text()),
        column("prior_labels", sa.ARRAY(sa.Text), nullable=True),
        column("prior_values", sa.ARRAY(sa.Double), nullable=True),
        column("weighting", sa.Text()),
        column("min_df", sa.Integer()),
        column("max_terms", sa.Integer()),
        column("ngrams", sa.Integer()),
        column("char_ngrams", sa.Text()),
        column("stop_words", sa.ARRAY(sa.Text)),
        column("temperature", sa.Double(), nullable=True),
        column("length_exponent", sa.Double(), nullable=True),
        column("gap_exponent", sa.Double(), nullable=True),
        column("tokenizer_version", sa.Integer()),
        column("id_type", sa.Text()),
        column("label_type", sa.Text()),
        column("documents", sa.BigInteger()),
        column("vocabulary_size", sa.BigInteger()),
        column("last_document_key", sa.BigInteger()),
        column("follows", sa.Text(), nullable=True),
    )
    table(
        "_labels",
        ["model_id", "label_id"],
        column("label_id", sa.Integer()),
        column("label", name),
        *sums(),
        column("absence", sa.Double(), nullable=True),
    )
    table(
        "_documents",
        ["model_id", "document_id"],
        column("label_id", sa.Integer()),
        column("document_key", sa.BigInteger()),
        column("weight", sa.Double()),
        column("length", sa.BigInteger()),
        column("digest", sa.BigInteger()),
        column("document_id", name),
    )

    def on_occurrences(statement: str) -> None:
        occurrences = sa.Table("_occurrences", sa.MetaData(), schema=schema)
        op.execute(sa.DDL(statement).against(occurrences))  # type: ignore[no-untyped-call]

    key = column("document_key", sa.BigInteger())
    if postgres:
        # A row for each term would double a model's size, and take as long to write as the text takes to tokenise.
        lists = column("terms", sa.ARRAY(name)), column("counts", sa.ARRAY(sa.Integer))
        table("_occurrences", ["model_id", "document_key"], key, *lists)
        # Compressing the arrays, moving them out of line and sampling their elements would each slow a load.
        each = (f"ALTER {array.name} SET STORAGE EXTERNAL, ALTER {array.name} SET STATISTICS 0" for array in lists)
        on_occurrences(f"ALTER TABLE %(fullname)s SET (toast_tuple_target = 8160), {', '.join(each)}")
    elif trino:
        table("_occurrences", [], key, column("term", name), column("count", sa.Integer()))
    else:
        # Naming the codecs spares DuckDB a trial of each on every load.
        on_occurrences(
            "CREATE TABLE %(fullname)s (model_id INTEGER NOT NULL USING COMPRESSION rle, "
            "document_key BIGINT NOT NULL USING COMPRESSION rle, term TEXT NOT NULL, "
            "count INTEGER NOT NULL USING COMPRESSION bitpacking)"
        )
    table(
        "_counts",
        ["model_id", "term", "label_id"],
        column("label_id", sa.Integer()),
        *sums(),
        column("selected", sa.Boolean()),
        column("term", name),
    )
    if trino:
        table("_removed_documents", [], column("document_key", sa.BigInteger()))
        table("_removed_occurrences", [], column("document_key", sa.BigInteger()))
    if not postgres:
        return

    table(
        "_packed_weights",
        ["model_id", "term", "first_label"],
        column("first_label", sa.Integer()),
        column("term_weight", sa.Double()),
        column("leads", sa.Boolean()),
        column("term", name),
        *(column(f"w{slot}", sa.Double(), nullable=True) for slot in range(BLOCK_WIDTH)),
    )
    table(
        "_followed_tables",
        ["model_id"],
        *(column(part, sa.Text()) for part in ("table_schema", "table_name", "id_column", "label_column")),
        *(column(part, sa.Text()) for part in ("id_type", "label_type")),
        column("text_columns", sa.ARRAY(sa.Text)),
        column("weight_column", sa.Text(), nullable=True),
        column("unique_ids", sa.Boolean()),
        column("missed_writes", sa.Boolean()),
    )
    table(
        "_queued_changes",
        ["model_id", "position"],
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        column("kind", sa.Text()),
        column("id", name, nullable=True),
        column("label", name, nullable=True),
        column("weight", sa.Double(), nullable=True),
        column("text", sa.Text(), nullable=True),
    )
    op.execute(sa.schema.CreateSequence(sa.Sequence("_model_ids", schema=schema, data_type=sa.Integer())))
    op.create_index("_models_by_name", "_models", ["model"], unique=True, schema=schema)
