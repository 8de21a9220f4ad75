"""A model's quality as one HTML page that works offline."""

from nbsql.report.files import write_report

__all__ = ["write_report"]
