"""nbsql beside its peers: ``python -m benchmarks``. The method and the current figures are in docs/benchmarks.md."""

import os
import sys
from pathlib import Path

# The tests' throw-away server and corpus readers serve here too.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
# Where these are set for old BLAS builds, they slow down the peers.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
