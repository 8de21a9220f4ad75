"""NBSQL_TEST_FULL=1 runs the slow tests at full size."""

import os

FULL = os.environ.get("NBSQL_TEST_FULL") == "1"
