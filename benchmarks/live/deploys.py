"""What a write costs when the rules came in a deploy each, against the same rules in one deploy."""

import random
from functools import partial

from benchmarks.harness import Ratio, check, medians
from benchmarks.live.stage import Database, Report, Stage, cpu_seconds
from benchmarks.suites import Settings
from eca import Count, Insert, Last, Not, Rules, Seq
from eca.language.patterns import Pattern
from eca.live.installer import install

RULES = 300
WRITES = 200
KEYS = 1000

_TABLE = "CREATE TABLE moves (account int, kind text, amount int)"
_KINDS = ("deposit", "withdrawal", "review")


def _pattern(number: int) -> Pattern:
    """Four shapes in turn, each with a threshold of its own."""
    move, least = Insert("moves").by("account"), 10_000 - number
    deposit, withdrawal, review = (move.where(move["kind"] == k).named(k) for k in _KINDS)
    large = deposit.where(deposit["amount"] > least)
    return [
        large,
        Seq(Last(deposit), withdrawal, within="1h").having(withdrawal["amount"] > least),
        Seq(large, Not(review), within="1h"),
        deposit.having(Count(withdrawal, within="1h") > 5 + number),
    ][number % 4]


def _first(count: int) -> Rules:
    first = Rules()
    for number in range(count):
        first.add(_pattern(number), name=f"rule {number}")
    return first


rules = _first(1)  # The worker starts with this one, and detects whatever is installed later.


class _Deployment:
    def __init__(self, db: Database) -> None:
        self.db, self.written, self._random = db, 0, random.Random(0)
        db.run(_TABLE)
        db.start_worker(__name__)

    def write(self, count: int) -> None:
        """Each write waits for its detection. A worker that fell behind would detect in larger
        batches, and hide what each costs.
        """
        for _ in range(count):
            draw = self._random
            row = draw.randrange(KEYS), draw.choice(_KINDS), draw.randrange(10_001)
            self.db.run("INSERT INTO moves VALUES (%s, %s, %s)", *row)
            self.written += 1
            self.db.wait_for_detection(self.written)

    def cpu_per_write(self, count: int) -> float:
        assert self.db.worker is not None
        backends = self.db.run(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
            " AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        pids = [self.db.worker.pid, *(pid for (pid,) in backends)]
        before = sum(map(cpu_seconds, pids))
        self.write(count)
        return (sum(map(cpu_seconds, pids)) - before) / count

    def matches_after(self, seq: int) -> list[tuple[str, list[int]]]:
        query = "SELECT rule, seqs FROM eca.firings WHERE %s < ALL (seqs) ORDER BY rule, seqs"
        return self.db.run(query, seq).fetchall()


def run(stage: Stage, settings: Settings) -> Report:
    count, writes = settings.count(RULES), settings.count(WRITES)
    together, apart = (_Deployment(stage.database(name)) for name in ("together", "apart"))
    install(_first(count), together.db.url)
    for number in range(1, count + 1):
        install(_first(number), apart.db.url)
        apart.write(1)  # So no two rules have seen the same events.
        together.write(1)
    both = {"together": together, "apart": apart}
    for each in both.values():
        each.write(writes)  # The workers load their kernels.
    measures = {name: partial(each.cpu_per_write, writes) for name, each in both.items()}
    seconds = medians(measures, settings.rounds)
    expected = together.matches_after(count)
    check("the rules deployed apart", apart.matches_after(count), expected)
    assert expected or settings.quick, "there are no matches to compare"

    title = f"CPU for a write, with {count} rules"
    figures = [
        (f"{title} from one deploy", f"{seconds['together'] * 1000:.1f} ms"),
        (f"{title} from a deploy each", f"{seconds['apart'] * 1000:.1f} ms"),
    ]
    ratio = seconds["apart"] / seconds["together"]
    return Report(figures, [Ratio(f"{title} from a deploy each, against one", ratio)])
