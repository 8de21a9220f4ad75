"""One model, with all of its verbs."""

from nbsql.verbs.lifecycle import LifecycleVerbs
from nbsql.verbs.quality import QualityVerbs
from nbsql.verbs.scoring import ScoringVerbs
from nbsql.verbs.training import TrainingVerbs


class Model(TrainingVerbs, ScoringVerbs, QualityVerbs, LifecycleVerbs):
    """A name in a database. The model itself is created by its first training."""
