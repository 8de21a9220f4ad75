"""A model's quality as one HTML page that works offline."""

from nbsql.report.writing import write_report

__all__ = ["write_report"]
