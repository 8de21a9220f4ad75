"""``python -m nbsql`` is the command line."""

from nbsql.cli import main

raise SystemExit(main())
