import pytest
from support.jobs import assert_as_fresh, ids, many, tickets

import nbsql


def counts(report):
    return report.added, report.replaced, report.unchanged, report.removed


def test_sync_adds_replaces_and_removes_and_tokenises_nothing_else(place, model):
    place.sql(f"CREATE TABLE t AS {many(1, 200)}")
    assert counts(model.sync(table="t")) == (200, 0, 0, 0)
    keys = "SELECT document_id, document_key FROM nbsql._documents"
    before = set(place.sql(keys))
    place.sql(
        "UPDATE t SET text = 'edited' WHERE id = 1; UPDATE t SET label = 'l9' WHERE id = 2; "
        "UPDATE t SET label = NULL WHERE id = 3; DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (201, 'l0', 'new')"
    )
    assert counts(model.sync(table="t")) == (1, 2, 196, 2)
    # A document gets a new key whenever it is tokenised.
    assert {id for id, _ in set(place.sql(keys)) - before} == {"1", "2", "201"}
    assert_as_fresh(place)
    version = model.info().version
    assert counts(model.sync(table="t")) == (0, 0, 199, 0)
    assert model.info().version == version


def test_sync_with_no_ids_matches_by_content_copy_for_copy(place, model):
    model.sync(["aa", "aa", "aa", "bb", "cc"], list("xxxyy"))
    texts, labels = ["dd", "bb", "aa", "aa", "cc"], list("yyxxx")
    assert counts(model.sync(texts, labels)) == (2, 0, 3, 2)
    place.db.model("fresh").train(texts, labels)
    for view in ("vocabulary", "priors", "theta_multinomial", "theta_bernoulli"):
        assert place.state("m")[view] == place.state("fresh")[view]


@pytest.mark.parametrize("left", [4, 0])
def test_sync_refuses_to_lose_more_than_half(place, model, left):
    model.sync(query=many(1, 10))
    with pytest.raises(nbsql.SourceError, match=f"from 10 documents to {left}"):
        model.sync(query=many(1, left))
    assert len(ids(place)) == 10
    assert model.sync(query=many(1, left), allow_shrink=True).documents == left


def test_sync_may_lose_exactly_half_and_guards_against_an_empty_list(model):
    model.sync(query=many(1, 10))
    assert model.sync(query=many(1, 5)).removed == 5
    with pytest.raises(nbsql.SourceError):
        model.sync([], [])
    assert model.info().documents == 5


@pytest.mark.engines("duckdb")
def test_follow_on_duckdb_points_to_sync(model):
    with pytest.raises(nbsql.SettingError, match="run sync"):
        model.follow("t")


def test_promotion_and_rollback_never_repeat_a_version(place, db):
    live, candidate = db.model("live"), db.model("candidate")
    live.train(["aa", "bb"], [1, 2], alpha=0.5)
    candidate.train(["aa", "bb"], ["y", "x"], event_model="bernoulli")
    first, versions = place.state("live"), [live.info().version]
    previous = live.copy("previous")
    with pytest.raises(nbsql.ModelError, match="exists"):
        candidate.copy("live")
    for source, label in [(candidate, "y"), (previous, 1)]:
        source.copy("live", replace=True)
        assert live.predict("aa") == source.predict("aa")
        assert live.classify("aa") == label
        versions.append(live.info().version)
    assert place.state("live") == first
    live.train(["cc"], [3])
    assert place.state("previous") == first
    assert not any(live.check().column("mismatches"))
    live.drop()
    versions.append(previous.copy("live").info().version)
    assert versions == sorted(set(versions))


def test_copy_needs_a_source_that_is_not_its_target(db, model):
    model.train(["aa"], ["x"])
    with pytest.raises(nbsql.ModelError, match="onto itself"):
        model.copy("m", replace=True)
    with pytest.raises(nbsql.ModelError, match="no model"):
        db.model("absent").copy("m", replace=True)
    assert model.classify("aa") == "x"


@pytest.mark.engines("postgres")
def test_a_copy_of_a_followed_model_is_frozen(place, model):
    tickets(place)
    model.follow("t")
    frozen = model.copy("frozen")
    place.sql("DELETE FROM t WHERE id = 1")
    assert (ids(place), ids(place, "frozen")) == (["2", "3"], ["1", "2", "3"])
    with pytest.raises(nbsql.ModelError, match="unfollow it first"):
        frozen.copy("m", replace=True)
