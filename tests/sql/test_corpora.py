"""Real text, against scikit-learn given the same terms."""

import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from support.corpora import corpus, corpus_file
from support.reference import ascii_words
from support.sizes import FULL

PEERS = [
    (MultinomialNB, {}),
    (BernoulliNB, {"event_model": "bernoulli"}),
    # scikit-learn's complement model has no priors.
    (ComplementNB, {"event_model": "complement", "priors": "uniform"}),
]


@pytest.mark.parametrize("name", ["20ng", "banking77", "reuters_r52"] if FULL else ["banking77"])
def test_agrees_with_scikit_learn(model, name):
    (_, labels, texts), (ids, _, held_out) = corpus(name, "train"), corpus(name, "test")
    model.train(corpus_file(name, "train"))
    vectorizer = CountVectorizer(analyzer=ascii_words)
    counts, held_out_counts = vectorizer.fit_transform(texts), vectorizer.transform(held_out)
    assert model.info().vocabulary_size == counts.shape[1]

    for peer_class, settings in PEERS:
        peer = peer_class().fit(counts, labels)
        expected = peer.predict_proba(held_out_counts)
        model.configure(**settings)
        ours = model.predict(corpus_file(name, "test"))
        assert ours.column("id") == ids
        assert ours.column("known_terms") == held_out_counts.getnnz(1).tolist()
        of_our_label = expected[np.arange(len(ids)), np.searchsorted(peer.classes_, ours.column("label"))]
        assert np.abs(of_our_label - expected.max(1)).max() < 1e-9
        assert np.abs(of_our_label - ours.column("probability")).max() < 1e-9


@pytest.mark.parametrize(
    ("name", "least"), [("sib200_hin_Deva", 0.57), ("sib200_jpn_Jpan", 0.66), ("sib200_tha_Thai", 0.66)]
)
def test_other_scripts_with_default_settings(model, name, least):
    model.train(corpus_file(name, "train"))
    assert model.evaluate(corpus_file(name, "test")).accuracy >= least


def test_the_audit_finds_flipped_labels(model):
    ids, labels, texts = corpus("banking77", "train")
    chance, names, labels = random.Random(0), sorted(set(labels)), list(labels)
    flipped = chance.sample(range(len(ids)), len(ids) // 20)
    for index in flipped:
        labels[index] = chance.choice([name for name in names if name != labels[index]])
    model.train(texts, labels, ids=range(len(ids)))

    assert len(set(model.audit(250).column("id")) & set(flipped)) >= 0.97 * 250
