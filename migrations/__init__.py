"""Alembic revisions of nbsql's tables, shipped as ``nbsql.migrations``.

A revision never imports live code. Views and functions are reapplied from source after the revisions have run, so a
release that changes only those still adds a revision, an empty one: that is how an older install is noticed.
"""
