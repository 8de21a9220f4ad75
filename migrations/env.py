"""Run by `nbsql.engines.installing`, which has the revisions written as SQL and then runs or prints that."""

from alembic import context

context.configure(**context.config.attributes["options"])
context.run_migrations()
