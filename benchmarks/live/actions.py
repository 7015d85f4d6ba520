"""An action that inserts one row, against a loop that makes the same transactions."""

import time
from functools import partial

from benchmarks.harness import Ratio, check, medians, rate
from benchmarks.live.stage import Database, Report, Stage, effects
from benchmarks.suites import Settings
from eca import Insert, Rules
from eca_storage import database

ACTIONS = 10_000

rules = Rules()


@rules.on(Insert("jobs").named("job").by("id"))
def act(match, db):
    db.execute(effects.insert(), {"value": match["job"]["value"]})


def run(stage: Stage, settings: Settings) -> Report:
    count, figures, ratios = settings.count(ACTIONS), [], []
    for durable, commit in ((True, "on"), (False, "off")):
        bare, worked = (
            stage.database(f"{n}_{commit}", durable=durable) for n in ("bare", "worked")
        )
        worked.run("CREATE TABLE jobs (id bigserial, value int)")
        worked.start_worker(__name__)
        measures = {"loop": partial(_loop, bare, count), "worker": partial(_work, worked, count)}
        medians(measures, 1)  # warms up
        seconds = medians(measures, settings.rounds)
        expected = tuple(each * (settings.rounds + 1) for each in (count, sum(range(count))))
        check("the loop", bare.count_and_sum(), expected)
        check("the worker", worked.count_and_sum(), expected)
        mode = f"`synchronous_commit={commit}`"
        figures += [
            (f"A SQLAlchemy loop, {mode}", f"{rate(count, seconds['loop'])} transactions/s"),
            (f"A one-`INSERT` action, {mode}", f"{rate(count, seconds['worker'])} firings/s"),
        ]
        ratio = seconds["loop"] / seconds["worker"]
        ratios.append(Ratio(f"The action against the loop, {mode}", ratio))
    return Report(figures, ratios)


def _loop(db: Database, count: int) -> float:
    with database.engine(db.url).connect() as connection:
        began = time.perf_counter()
        for value in range(count):
            with connection.begin():
                connection.execute(effects.insert(), {"value": value})
        return time.perf_counter() - began


def _work(db: Database, count: int) -> float:
    """From the commit of the changes, so draining, detecting and queuing all count."""
    done = db.value("SELECT count(*) FROM effects")
    db.run("INSERT INTO jobs (value) SELECT generate_series(0, %s - 1)", count)
    began = time.perf_counter()
    db.wait_for_effects(done + count)
    return time.perf_counter() - began
