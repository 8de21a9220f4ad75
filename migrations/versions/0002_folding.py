"""A model's history, `origin` and `coefficients`, and the settings `folding`, `costs`, `features` and `multi_label`.

Models that exist get the folding `basic`, which gives the terms they have.

PostgreSQL no longer stores weights: every scorer reads them from the view. Its followed tables gain what lets a
commit leave its changes for later.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_POSTGRES = """
CREATE TABLE {schema}._histograms (
    model_id integer, label_id integer, df_ck float8, terms bigint NOT NULL, PRIMARY KEY (model_id, label_id, df_ck));
ALTER TABLE {schema}._labels ADD gaps float8;
CREATE UNLOGGED TABLE {schema}._commits (
    xact xid8 DEFAULT pg_current_xact_id(), model_id integer, PRIMARY KEY (xact, model_id));
CREATE TABLE {schema}._table_facts (model_id integer NOT NULL, table_oid oid, fact text NOT NULL);
ALTER TABLE {schema}._table_facts REPLICA IDENTITY FULL;
CREATE INDEX _facts_by_model ON {schema}._table_facts (model_id);
INSERT INTO {schema}._table_facts
    SELECT model_id, NULL, 'was written to while it, or a column that the model reads, had another name'
    FROM {schema}._followed_tables
    WHERE missed_writes OR model_id IN (SELECT model_id FROM {schema}._queued_changes WHERE kind = 'missed');
ALTER TABLE {schema}._followed_tables DROP unique_ids, DROP missed_writes,
    ADD wait float8 NOT NULL DEFAULT 1, ADD text_keys text[],
    ADD formats text[] NOT NULL DEFAULT ARRAY[
        current_setting('TimeZone'), current_setting('DateStyle'), current_setting('IntervalStyle'),
        current_setting('extra_float_digits'), current_setting('bytea_output'), current_setting('lc_monetary')],
    ADD columns text[] GENERATED ALWAYS AS (
        array_remove(ARRAY[id_column, label_column, weight_column] || text_columns, NULL)) STORED;
INSERT INTO {schema}._queued_changes (model_id, kind, id, label, text)
    SELECT model_id, 'remove', id, '', '' FROM {schema}._queued_changes WHERE kind = 'set';
UPDATE {schema}._queued_changes SET kind = 'add' WHERE kind = 'set' AND trim(label) <> '';
DELETE FROM {schema}._queued_changes WHERE kind NOT IN ('add', 'remove', 'truncate');
ALTER TABLE {schema}._queued_changes ADD digest text COLLATE "C", ADD reason text,
    ADD xact xid8 NOT NULL DEFAULT pg_current_xact_id(),
    ADD id_hash integer GENERATED ALWAYS AS (hashtext(coalesce(id, digest, ''))) STORED;
UPDATE {schema}._queued_changes SET digest = CASE kind WHEN 'add' THEN md5(text) ELSE text END;
CREATE INDEX _queued_by_id ON {schema}._queued_changes (id_hash, model_id);
CREATE INDEX _queued_to_apply ON {schema}._queued_changes (model_id, position) WHERE reason IS NULL
"""

_HISTORY = """CREATE TABLE %(schema)s._history (model text, entry bigint, version bigint, role text, verb text,
    run bigint, writes bigint, added bigint, replaced bigint, removed bigint, documents bigint{key})"""

_ADDED = {
    "coefficients": ("FLOAT8[]", "ARRAY(DOUBLE)", None),
    "costs": ("TEXT", "VARCHAR", "'none'"),
    "cost_truths": ("TEXT[]", "ARRAY(VARCHAR)", None),
    "cost_answers": ("TEXT[]", "ARRAY(VARCHAR)", None),
    "cost_values": ("FLOAT8[]", "ARRAY(DOUBLE)", None),
    "features": ("TEXT", "VARCHAR", "'none'"),
    "multi_label": ("BOOLEAN", "BOOLEAN", "false"),
    **dict.fromkeys(("threshold", "best_weight", "bias"), ("FLOAT8", "DOUBLE", None)),
}
"""The last columns of `_models`: each one's type, its type on Trino, and the value for the models that exist."""


def upgrade() -> None:
    migration = op.get_context()
    schema, engine = migration.version_table_schema, migration.dialect.name

    def on_models(statement: str) -> None:
        models = sa.Table("_models", sa.MetaData(), schema=schema)
        op.execute(sa.DDL(statement).against(models))  # type: ignore[no-untyped-call]

    values = ", ".join(f"{name} = {value}" for name, (_, _, value) in _ADDED.items() if value)
    if engine == "trino":
        # Each of these can run twice, as an upgrade that dies is run again.
        on_models("ALTER TABLE %(fullname)s ADD COLUMN IF NOT EXISTS folding VARCHAR")
        on_models("UPDATE %(fullname)s SET folding = 'basic' WHERE folding IS NULL AND model IS NOT NULL")
        on_models("ALTER TABLE %(fullname)s ADD COLUMN IF NOT EXISTS origin BIGINT")
        for name, (_, kind, _) in _ADDED.items():
            on_models(f"ALTER TABLE %(fullname)s ADD COLUMN IF NOT EXISTS {name} {kind}")
        on_models(f"UPDATE %(fullname)s SET origin = version, {values} WHERE origin IS NULL AND model IS NOT NULL")
        on_models("ALTER TABLE %(fullname)s ADD COLUMN IF NOT EXISTS history VARCHAR")
        # A read sees the columns of the latest snapshot, and only a change of rows makes a new one.
        on_models("INSERT INTO %(fullname)s (model_id, generation, batches) VALUES (0, 0, map())")
        on_models("DELETE FROM %(fullname)s WHERE model_id = 0")
        return
    on_models("ALTER TABLE %(fullname)s ADD COLUMN folding TEXT DEFAULT 'basic'")
    on_models("ALTER TABLE %(fullname)s ALTER COLUMN folding SET NOT NULL")
    on_models("ALTER TABLE %(fullname)s ALTER COLUMN folding DROP DEFAULT")
    if engine == "postgresql":
        op.drop_table("_packed_weights", schema=schema)
        on_models(_POSTGRES.strip().format(schema="%(schema)s"))
    on_models("ALTER TABLE %(fullname)s ADD COLUMN origin BIGINT")
    for name, (kind, _, _) in _ADDED.items():
        on_models(f"ALTER TABLE %(fullname)s ADD COLUMN {name} {kind}")
    on_models(f"UPDATE %(fullname)s SET origin = version, {values}")
    # DuckDB scans a small table faster than it keeps an index.
    key = ", PRIMARY KEY (model, entry)" if engine == "postgresql" else ""
    on_models(_HISTORY.format(key=key))
