"""What the engines share that score many documents by statements which Python sends."""

from nbsql.sql.compiler.expressions import BOOLEAN, DOUBLE, INTEGER
from nbsql.sql.compiler.routines import variables
from nbsql.sql.dialect import Routine
from nbsql.sql.model.tables import MODELS
from nbsql.sql.scoring import ranking

OPTION_TYPES = {"top": INTEGER, "min_probability": DOUBLE}
SOURCE_TYPES = {"has_terms": BOOLEAN}
MODEL = variables("model", MODELS.columns)
OPTIONS = variables("options", OPTION_TYPES)
SOURCE = variables("source", SOURCE_TYPES)
THIS_MODEL = t"model = {MODEL.model}"


def _check_options(routine: Routine) -> None:
    """Refuse a top or a min_probability that makes no sense."""
    ranking.check_options(routine, routine.parameter("top", INTEGER), routine.parameter("min_probability", DOUBLE))
