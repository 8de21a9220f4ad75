"""What an upgrade does around the new definitions, so that it leaves those of a fresh install and no others."""

import re
from importlib.resources import files

from nbsql.engines.postgres.dialect import DIALECT

_RELEASED_NAMES = frozendict(
    {
        "0001": """
            _apply_at_commit _apply_changes _apply_queue _as_text _bernoulli_weight _catch_up _corpus_weight _describe
            _document _drop_triggers _enqueue _evaluation _export _export_ranges _few_staged _follow _followed_columns
            _held_out _held_out_range _held_out_tally _is_waiting _lock _lock_unless_deadlock _lower _metrics
            _net_changes _new_model_id _new_source _nfc _open _packed_rows _predict_query _predict_text _prepare
            _recount _repair _repeats _restore _score _score_in_parallel _score_slice _settle _source _stage _staleness
            _start _stop_following _take_stock _terms _terms_in_parallel _terms_of_slice _trigger_name _tune
            _unicode_words _vacate _value_type _verify _waiting_models _warn_if_stale _whole _write _write_few
            _write_or_queue _write_query _write_staged audit calibrate check classify configure confusion copy coverage
            documents drop evaluate evaluate_labels explain follow forget forget_query grant_scoring grant_training
            held_out label_weights models occurrences predict predict_query predict_terms priors reliability sync terms
            theta_bernoulli theta_complement theta_multinomial tokenize train train_document train_terms tune unfollow
            vocabulary weights
        """
    }
)
"""The functions, views and types that each earlier revision had. Any others in the schema are the user's."""


def around(changes: str, schema: str, start: str) -> str:
    """`changes` defines every function, view and type of this release."""
    name = DIALECT.quote_name(schema)
    defined = re.findall(rf"CREATE\s+(?:OR REPLACE\s+)?(?:FUNCTION|VIEW|TYPE)\s+{re.escape(name)}\.(\w+)", changes)
    # sql/twice.sql makes these as the script runs, so no CREATE spells their names.
    defined += [f"{twice}_few" for twice in re.findall(r"(\w+)\{few:_few", changes)]
    old_names = _RELEASED_NAMES[start].split() if start in _RELEASED_NAMES else defined
    blanks = {"schema": name, "names": " ".join(old_names), "changes": changes}
    text = files("nbsql.engines.postgres").joinpath("sql", "upgrade.sql").read_text("utf-8")
    return re.sub(r"@(\w+)@", lambda match: blanks[match[1]], text)
