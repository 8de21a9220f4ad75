"""Run by the released nbsql, on its own Python: stores one of everything, and prints what the models answer."""

import json
import sys

import nbsql

url, engine, export, texts = *sys.argv[1:4], json.loads(sys.argv[4])
settings = {"plain": {}, "bernoulli": {"event_model": "bernoulli", "ngrams": 2, "stop_words": "straße,the"}}
with nbsql.connect(url) as db:
    for name, chosen in settings.items():
        db.model(name).train(table="t", id="id", **chosen)
    if engine != "trino":
        db.model("tuned").train(table="t", id="id", char_ngrams="3")
        db.model("tuned").tune()
    if engine == "postgres":
        db.model("followed").follow("t")
    db.model("plain").predict(table="t", into="scored", incremental=True)
    db.model("plain").export(export)
    answers = {
        name: {
            "terms": db.model(name).tokenize(" ".join(texts)),
            "predictions": [[row.label, row.probability] for row in db.model(name).predict(texts, top=2)],
        }
        for name in db.models().column("model")
    }
print(json.dumps(answers))
