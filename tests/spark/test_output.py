"""What `eca backfill` prints and writes is what `eca detect` does."""

import pyarrow.parquet as pq
import pytest

import eca
from eca_storage.errors import FileError
from tests.spark.support import command, rows, rules_file, stream

RULES = """
rules.add(Seq(Last(A), B, within=9).by("k").select(gap=B.time - A.time, at=A.time), name="pairs")
rules.add(C.where(x=1000), name="never", when=lambda match: True)
"""


@pytest.fixture
def given(tmp_path):
    # A second apart, so that the order of the matches does not hang on how ties are broken.
    pq.write_table(stream(400, keys=3).take(list(range(0, 400, 2))), tmp_path / "events.parquet")
    return rules_file(tmp_path, RULES), tmp_path / "events.parquet"


def test_table_and_summary(spark, settings, given):
    settings("spark.sql.session.timeZone", "Asia/Kathmandu")
    printed = command("backfill", given[0], "--input", given[1], "--show", 3)
    assert printed.out == command("detect", *given, "--show", 3).out
    assert "the conditions (when=) of never were not applied" in printed.err


@pytest.mark.slow
def test_one_file(spark, given, tmp_path):
    command("backfill", given[0], "--input", given[1], "--output", tmp_path / "spark.csv")
    command("detect", *given, "--output", tmp_path / "here.csv")
    assert (tmp_path / "spark.csv").read_bytes() == (tmp_path / "here.csv").read_bytes()


def test_a_folder_of_parquet(spark, given, tmp_path):
    arguments = "backfill", given[0], "--input", given[1], "--output", tmp_path / "a b%20#"
    command(*arguments, "--rule", "pairs")
    command("detect", *given, "--output", tmp_path / "here.parquet")
    written, expected = (
        pq.read_table(tmp_path / "a b%20#"),
        pq.read_table(tmp_path / "here.parquet"),
    )
    assert rows(written.cast(expected.schema)) == rows(expected) != []
    with pytest.raises(FileError, match="is not an empty folder"):
        command(*arguments)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rule", "pair"], "has no rule 'pair' .did you mean 'pairs'"),
        (["--since", "yesterday"], "--since: 'yesterday' is not a time"),
        (["--time-column", "at"], "--time-column applies to files"),
        (["--fire", "--diff"], "--fire cannot be given with --diff"),
        (["--input", "x", "--as-live"], "--as-live works on the history"),
        (["--conf", "spark.driver.memory"], "--conf takes KEY=VALUE"),
    ],
)
def test_mistakes(given, flags, message):
    with pytest.raises(eca.EcaError, match=message):
        command("backfill", given[0], *flags)
