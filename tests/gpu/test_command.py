"""benchmarks/gpu.py, whose rules test_state.py runs."""

import subprocess
import sys

import pytest

from benchmarks import gpu as command
from eca_detectors.gpu.device import may_have_gpu
from eca_detectors.gpu.probe import DeviceProbe


@pytest.mark.slow
def test_it_times_every_rule(gpu, capsys):
    command.time_all(300, rounds=1)

    assert capsys.readouterr().out.count("x |\n") == 2 * len(command.timed_rules(1))


def test_it_notices_a_wrong_match(gpu, monkeypatch):
    process = DeviceProbe.process
    monkeypatch.setattr(DeviceProbe, "process", lambda *arguments: process(*arguments)[1:])

    with pytest.raises(AssertionError, match="are not the CPU's"):
        command.check(command.CHECKED["decimals"], 500, stragglers=False)
    with pytest.raises(AssertionError, match="are not the CPU's"):
        command.check_examples()


@pytest.mark.skipif(may_have_gpu(), reason="this machine has a GPU")
def test_it_starts_without_ecas_other_dependencies_and_says_that_there_is_no_gpu(tmp_path):
    script = f"""
import runpy, sys
sys.modules.update(dict.fromkeys(["cronsim", "psycopg", "rich", "sqlalchemy", "typer"]))
runpy.run_path({command.__file__!r}, run_name="__main__")
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)

    assert ended.returncode == 1
    assert ended.stderr.startswith(b"There is no GPU to check: ")
