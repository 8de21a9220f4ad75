"""The docs' queries that score each row by its own tenant's model."""

import re
from pathlib import Path

from support.jobs import ODD, TICKETS

PAGE = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text("utf-8")
IN_BULK, ROW_BY_ROW = re.findall(r"^SELECT (?:inbox\.id|id, label FROM inbox).*?;$", PAGE, re.DOTALL | re.MULTILINE)


def test_a_tenant_with_no_model_does_not_fail_the_query(place, db):
    db.model("acme").train(TICKETS)
    db.model(ODD).train(["card", "app"], ["money", "software"])
    db.model("emptied").train(TICKETS)
    db.model("emptied").forget(1, 2, 3)
    tenants = ["acme", ODD, "emptied", "new", None, "acme"]
    place.table(
        "inbox", "id integer, tenant text, text text", [(id, each, "my card") for id, each in enumerate(tenants)]
    )
    for query in (ROW_BY_ROW, IN_BULK) if place.engine == "postgres" else (ROW_BY_ROW,):
        assert [row[1] for row in sorted(place.sql(query))] == ["billing", "money", None, None, None, "billing"]
