-- The grants for the two kinds of role. The owner of the schema runs these.

REVOKE ALL ON FUNCTION @schema@._trained_keys FROM PUBLIC;

CREATE OR REPLACE FUNCTION @schema@.grant_scoring(role regrole) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('GRANT USAGE ON SCHEMA @schema@ TO %s', role);
    EXECUTE format(
        'GRANT SELECT ON @schema@._version, @schema@._models, @schema@._labels, @schema@._counts, '
        '@schema@._followed_tables, @schema@._waiting_models, @schema@.models, '
        '@schema@.priors, @schema@.vocabulary, @schema@.weights, @schema@.label_weights, '
        '@schema@.theta_multinomial, @schema@.theta_bernoulli, @schema@.theta_complement TO %s', role);
    EXECUTE format('GRANT EXECUTE ON FUNCTION @schema@._trained_keys TO %s', role);
END $$;
COMMENT ON FUNCTION @schema@.grant_scoring IS
    'Let a role score, explain and read the estimates, but not read documents or occurrences.';

CREATE OR REPLACE FUNCTION @schema@.grant_training(role regrole) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- Not ALL TABLES: the schema may hold the user's own too, and every upgrade runs this again.
    PERFORM @schema@.grant_scoring(role);
    EXECUTE format(
        'GRANT SELECT ON @schema@._documents, @schema@._occurrences, @schema@._queued_changes, @schema@.documents, '
        '@schema@._label_totals, @schema@._term_counts, '
        '@schema@.occurrences TO %s', role);
    EXECUTE format(
        'GRANT INSERT, UPDATE, DELETE ON @schema@._models, @schema@._labels, @schema@._counts, @schema@._documents, '
        '@schema@._occurrences, @schema@._followed_tables, @schema@._queued_changes TO %s',
        role);
    EXECUTE format('GRANT USAGE ON SEQUENCE @schema@._model_ids TO %s', role);
    EXECUTE format('GRANT EXECUTE ON FUNCTION @schema@._analyze, @schema@._enqueue TO %s', role);
END $$;
COMMENT ON FUNCTION @schema@.grant_training IS 'Let a role use every verb on every model in this schema.';
