"""The setting `folding`. The models that exist get `basic`, which gives the terms that they have."""

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"

# CREATE OR REPLACE cannot change a function's parameters or columns. These are dropped, and those that this release
# still has are then defined again. The others stay, since triggers, views and grants depend on them.
DROPPED_FUNCTIONS = """
    train train_terms sync follow configure tune
    _lower _nfc _unicode_words _terms _terms_of_slice _terms_in_parallel
    _open _start _prepare _restore _recount _settle _vacate _verify _repair _export_ranges _export
    _describe _source _stage _repeats _write _write_few _write_staged _write_query _write_or_queue _follow
    _held_out _held_out_range _held_out_tally _metrics _evaluation _tune
    _packed_rows _score _score_slice _score_in_parallel _predict_text _predict_query
"""


def upgrade() -> None:
    migration = op.get_context()
    schema, engine = migration.version_table_schema, migration.dialect.name

    def on_models(statement: str) -> None:
        models = sa.Table("_models", sa.MetaData(), schema=schema)
        op.execute(sa.DDL(statement).against(models))  # type: ignore[no-untyped-call]

    if engine == "trino":
        # Each of these can run twice, as an upgrade that dies is run again.
        on_models("ALTER TABLE %(fullname)s ADD COLUMN IF NOT EXISTS folding VARCHAR")
        on_models("UPDATE %(fullname)s SET folding = 'basic' WHERE folding IS NULL AND model IS NOT NULL")
        # A read sees the columns of the latest snapshot, and only a change of rows makes a new one.
        on_models("INSERT INTO %(fullname)s (model_id, generation, batches) VALUES (0, 0, map())")
        on_models("DELETE FROM %(fullname)s WHERE model_id = 0")
        return
    on_models("ALTER TABLE %(fullname)s ADD COLUMN folding TEXT DEFAULT 'basic'")
    on_models("ALTER TABLE %(fullname)s ALTER COLUMN folding SET NOT NULL")
    on_models("ALTER TABLE %(fullname)s ALTER COLUMN folding DROP DEFAULT")
    # In a new install, a function of one of these names would be someone else's.
    if engine == "postgresql" and context.get_starting_revision_argument():
        on_models("DROP FUNCTION " + ", ".join(f"%(schema)s.{name}" for name in DROPPED_FUNCTIONS.split()))
