"""The queries in SQL, on a DuckDB table in memory. They use the methods of `polars_joins`."""

import duckdb
import pyarrow as pa

from benchmarks.peers import Run
from benchmarks.workloads import Workload

_R5 = """
WITH a AS MATERIALIZED (
    SELECT k, time, sum(x) OVER (PARTITION BY k ORDER BY time ROWS UNBOUNDED PRECEDING) AS total
    FROM events WHERE type = 0
), pairs AS (
    SELECT k, b.time
    FROM (FROM events WHERE type = 2) c ASOF JOIN (FROM events WHERE type = 1) b USING (k, time)
    WHERE c.time - b.time <= {window}
), ends AS (
    SELECT k, pairs.time - {window} - 1 AS time, a.total
    FROM pairs ASOF JOIN a USING (k, time)
    WHERE pairs.time - a.time <= {window}
)
SELECT count(*), coalesce(sum(ends.total - coalesce(a.total, 0)), 0)
FROM ends ASOF LEFT JOIN a USING (k, time)
"""

_SEQ3 = """
WITH named AS MATERIALIZED (
    SELECT type, k, time, time // {window} AS bucket FROM events WHERE type <= 3
), d AS (
    SELECT k, d.time, d.bucket, coalesce(c.time, -1) AS last_c
    FROM (FROM named WHERE type = 3) d ASOF LEFT JOIN (FROM named WHERE type = 2) c USING (k, time)
), pairs AS (
    SELECT d.k, d.time, d.bucket, b.time AS b
    FROM d CROSS JOIN (VALUES (0), (1)) buckets(back)
    JOIN named b ON b.type = 1 AND b.k = d.k AND b.bucket = d.bucket - back
    WHERE b.time < d.time AND b.time > last_c AND b.time >= d.time - {window}
)
SELECT count(*), coalesce(sum(pairs.time - a.time), 0)
FROM pairs CROSS JOIN (VALUES (0), (1)) buckets(back)
JOIN named a ON a.type = 0 AND a.k = pairs.k AND a.bucket = pairs.bucket - back
WHERE a.time < pairs.b AND a.time >= pairs.time - {window}
"""


def _peer(workload: Workload, query: str) -> Run:
    database = duckdb.connect(config={"threads": 1})
    database.from_arrow(pa.table(workload.columns)).create("events")
    return lambda: database.execute(query.format(window=workload.window)).fetchall()[0]


def r5(workload: Workload) -> Run:
    return _peer(workload, _R5)


def seq3(workload: Workload) -> Run:
    return _peer(workload, _SEQ3)
