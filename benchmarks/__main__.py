import tempfile
from pathlib import Path

import click
from support.postgres import PostgresServer

from benchmarks import (
    accuracy,
    bulk,
    chart,
    follow_cost,
    last_release,
    memory,
    monitoring,
    papers,
    real_rows,
    serving,
    small,
    storage,
    tuning,
    verbs,
)
from benchmarks.harness import Bench

SUITES = {
    "duckdb": bulk.on_duckdb,
    "postgres": bulk.on_postgres,
    "serving": serving.run,
    "small": small.run,
    "follow": follow_cost.run,
    "tuning": tuning.run,
    "blend": tuning.blend_costs,
    "few": tuning.few_documents,
    "release": last_release.run,
    "verbs": verbs.run,
    "storage": storage.run,
    "memory": memory.run,
    "accuracy": accuracy.run,
    "costs": real_rows.costs,
    "labels": real_rows.several_labels,
    "features": real_rows.features,
    "promote": monitoring.promote,
    "drift": monitoring.drift,
    "papers": papers.run,
}


@click.command(epilog=f"Suites: {', '.join(SUITES)}. With none named, all run.")
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)), metavar="[SUITE]...")
@click.option("--repeats", default=3, show_default=True, help="Runs of each contender, of which the median counts.")
@click.option("--only", default="", help="Run only the corpora whose name matches this regular expression.")
@click.option("--images", type=Path, help="Write the charts to this folder.")
def main(suites: tuple[str, ...], repeats: int, only: str, images: Path | None) -> None:
    """Time nbsql beside its peers, and print the results as Markdown."""
    with tempfile.TemporaryDirectory() as folder, PostgresServer() as server:
        bench = Bench(Path(folder), server.url, server.process.pid, repeats, only, images)
        for name in suites or SUITES:
            print(f"\n### {name}\n", flush=True)
            SUITES[name](bench)
        if images and bench.ratios:
            chart.ratios(bench.ratios, images / "speed.svg")


if __name__ == "__main__":
    main()
