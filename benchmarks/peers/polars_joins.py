"""The queries as Polars joins. Consumption has no such form, so there is no chronicle."""

import polars as pl
from polars import col

from benchmarks.peers import Run
from benchmarks.workloads import A, B, C, D, Workload


def _of_type(events: pl.DataFrame, kind: int, time: str, *more: str) -> pl.LazyFrame:
    return events.lazy().filter(col("type") == kind).select("k", col("time").alias(time), *more)


def _last_before(left: pl.LazyFrame, right: pl.LazyFrame, time: str, other: str) -> pl.LazyFrame:
    """Both sides are in time order within each key."""
    return left.join_asof(right, left_on=time, right_on=other, by="k", check_sortedness=False)


def _peer(matches: pl.LazyFrame, checksum: pl.Expr) -> Run:
    query = matches.select(pl.len(), checksum.sum().alias("checksum"))
    return lambda: query.collect(engine="in-memory").row(0)


def r5(workload: Workload) -> Run:
    """The window's sum is the difference of a running sum, looked up at both its ends."""
    events, window = pl.DataFrame(workload.columns), workload.window
    a = _of_type(events, A, "a", "x").select("k", "a", total=col("x").cum_sum().over("k")).cache()
    pairs = _last_before(_of_type(events, C, "c"), _of_type(events, B, "b"), "c", "b")
    triples = _last_before(pairs.filter(col("c") - col("b") <= window), a, "b", "a")
    ends = triples.filter(col("b") - col("a") <= window).select(
        "k", upper=col("total"), start=col("b") - window - 1
    )
    return _peer(_last_before(ends, a, "start", "a"), col("upper") - col("total").fill_null(0))


def seq3(workload: Workload) -> Run:
    """A window touches two buckets of its own length, so two equi-joins find all that it holds."""
    events, window = pl.DataFrame(workload.columns), workload.window

    def with_earlier(later: pl.LazyFrame, kind: int, time: str) -> pl.LazyFrame:
        earlier = _of_type(events, kind, time).with_columns(bucket=col(time) // window)
        buckets = [later.with_columns(bucket=col("d") // window - back) for back in (0, 1)]
        joined = pl.concat(buckets).join(earlier, on=["k", "bucket"])
        return joined.filter(col("d") - col(time) <= window)

    d = _last_before(_of_type(events, D, "d"), _of_type(events, C, "c"), "d", "c").cache()
    pairs = with_earlier(d, B, "b").filter(col("b") < col("d"), col("b") > col("c").fill_null(-1))
    matches = with_earlier(pairs.select("k", "b", "d").cache(), A, "a").filter(col("a") < col("b"))
    return _peer(matches, col("d") - col("a"))
