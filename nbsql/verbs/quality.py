"""The verbs that judge a model, and improve it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Unpack

from nbsql import advice, evaluations, mistakes, source_options
from nbsql.engines.base import Row, Scoring, id_mode
from nbsql.io.readers import Rows
from nbsql.results import Evaluation, Record, Records, typed_records
from nbsql.source_options import SourceOptions
from nbsql.sql.scoring import telling_terms
from nbsql.sql.tuning import calibration, drift, held_out, metrics, outcomes, search
from nbsql.value_types import parsed
from nbsql.verbs.named_model import NamedModel, checked_number, only_source_options, run_on
lazy from nbsql.report import write_report

_TERM = ("label", "rank", "term", "documents", "score")
_MISTAKE = ("id", "label", "predicted", "probability")
_HELD_OUT = (*_MISTAKE, "label_probability")
_SUSPECT = ("id", "label", "suggested", "probability", "suspicion")


class QualityVerbs(NamedModel):
    def evaluate(
        self, source: Any = None, labels: Iterable[Any] | None = None, **options: Unpack[SourceOptions]
    ) -> Evaluation:
        """Metrics on a labelled source or, with none, on each training document scored without itself."""
        if (open_source := self._labelled(source, labels, dict(options))) is None:
            result = self._evaluate_and_audit(0)[0]
        else:
            with self._engine.session("read") as session:
                stored, opened = self._stored(session), open_source(session)
                tally = session.tally(self.name, opened)
                result = evaluations.from_tally(session, stored, tally, advice.on_source(opened))
        advice.warn(result.notes)
        return result

    def drift(
        self, source: Any = None, *, min_shift: float = drift.MIN_SHIFT, **options: Unpack[SourceOptions]
    ) -> Record:
        """Whether a source's texts are unlike the training texts: in unknown terms, confidence or the mix of labels."""
        given = self._with_features(source, only_source_options(dict(options)))
        open_source = source_options.opener(source, given, labelled=False)
        arguments = {"model": self.name, "min_shift": checked_number("min_shift", min_shift)}
        with self._engine.session(self._engine.staging) as session:
            [row] = run_on(session, open_source(session), drift.drift, **arguments)
            kind = self._stored(session)["label_type"]
        if not row["documents"]:
            advice.warn(["The source has no text that is new to the model, so nothing was tested."])
        return Record(row, growing_label=parsed(row["growing_label"], kind))

    def report(
        self,
        path: str | os.PathLike[str],
        source: Any = None,
        labels: Iterable[Any] | None = None,
        *,
        texts: bool = True,
        **options: Unpack[SourceOptions],
    ) -> Path:
        """Write one self-contained page of the metrics, on a labelled source or by leave-one-out.

        It shows the source's texts that the model got wrong, unless `texts` is False.
        """
        return write_report(self, path, source, labels, texts=texts, **options)

    def terms(self, top: int = 10) -> Records:
        """Each label's most telling terms."""
        return self._records(telling_terms.terms, _TERM, top=top)

    def held_out(self) -> Records:
        """What the model would say of each training document, had it not been trained on it."""
        return self._records(held_out.held_out, _HELD_OUT)

    def mistakes(
        self, source: Any = None, labels: Any = None, *, top: int | None = None, **options: Unpack[SourceOptions]
    ) -> Records:
        """The wrong answers that `evaluate` counts, the surest first. With a source, their texts and deciding terms."""
        open_source, top = self._labelled(source, labels, dict(options)), Scoring(top).top
        with self._engine.session(self._engine.staging) as session:
            stored, opened = self._stored(session), open_source(session) if open_source else None
            rows = run_on(session, opened, outcomes.mistakes, model=self.name)[:top]
        if opened is None:
            return typed_records(stored, _MISTAKE, rows)
        id_type = "bigint" if id_mode(opened) == "none" else opened.id_type if isinstance(opened, Rows) else "text"
        return self._with_terms(stored | {"id_type": id_type}, _MISTAKE, rows, "predicted")

    def audit(self, top: int = 50, source: Any = None, labels: Any = None, **options: Unpack[SourceOptions]) -> Records:
        """The training documents most likely to be mislabelled, with the suggested label.

        With the source that they were trained from, also their texts and deciding terms.
        """
        if (open_source := self._labelled(source, labels, dict(options))) is None:
            return self._records(held_out.audit, _SUSPECT, top=top)
        with self._engine.session(self._engine.staging) as session:
            stored, rows = self._stored(session), session.run(held_out.audit, model=self.name, top=top)
            rows = mistakes.with_texts(session, self._engine.schema, stored, open_source(session), rows)
        return self._with_terms(stored, _SUSPECT, rows, "suggested")

    def tune(self, metric: str = "accuracy") -> Records:
        """Fit the blend, compare it with plain models on held-out documents, and apply the best. Gives their ranks."""
        rows = self._run("write", search.tune, metric=metric)
        return Records(rows[0], rows)

    def calibrate(self) -> Record:
        """Fit the probabilities to held-out outcomes under the present settings."""
        return Record(self._run("write", calibration.calibrate)[0])

    def _evaluate_and_audit(self, top: int) -> tuple[Evaluation, Records]:
        """From one pass, for the report."""
        with self._engine.session("read") as session:
            stored, rows = self._stored(session), session.run(metrics._held_out_tally, model=self.name, suspects=top)
            tally, suspects = ([row for row in rows if row["part"] == part] for part in ("tally", "suspects"))
            result = evaluations.from_tally(session, stored, tally, [], rows[0]["method"])
        return result, typed_records(stored, _SUSPECT, suspects)

    def _with_terms(self, stored: Row, columns: Sequence[str], rows: list[Row], answer: str) -> Records:
        weights = self._loaded.current(self.name, [row["text"] for row in rows])
        return typed_records(stored, [*columns, "terms", "text"], mistakes.with_terms(weights, rows, answer))
