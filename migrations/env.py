"""Run by `nbsql.engines.revisions`, which has the revisions written as SQL and then runs or prints that."""

from alembic import context

context.configure(**context.config.attributes["options"])
context.run_migrations()
