"""Scoring in the caller's process: the join of `sql.scoring`, done in memory on what the view `weights` gives."""
