"""Rows and values as people read them, in a terminal or a notebook. Only `terminal` loads rich."""
