"""A model's `origin`, and the setting `folding`. Models that exist get `basic`, which gives the terms they have.

PostgreSQL no longer stores weights: every scorer reads them from the view.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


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
        on_models("ALTER TABLE %(fullname)s ADD COLUMN IF NOT EXISTS origin BIGINT")
        on_models("UPDATE %(fullname)s SET origin = version WHERE origin IS NULL AND model IS NOT NULL")
        # A read sees the columns of the latest snapshot, and only a change of rows makes a new one.
        on_models("INSERT INTO %(fullname)s (model_id, generation, batches) VALUES (0, 0, map())")
        on_models("DELETE FROM %(fullname)s WHERE model_id = 0")
        return
    on_models("ALTER TABLE %(fullname)s ADD COLUMN folding TEXT DEFAULT 'basic'")
    on_models("ALTER TABLE %(fullname)s ALTER COLUMN folding SET NOT NULL")
    on_models("ALTER TABLE %(fullname)s ALTER COLUMN folding DROP DEFAULT")
    if engine == "postgresql":
        op.drop_table("_packed_weights", schema=schema)
    on_models("ALTER TABLE %(fullname)s ADD COLUMN origin BIGINT")
    on_models("UPDATE %(fullname)s SET origin = version")
