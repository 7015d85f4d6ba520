"""Runs the programs in java/, with jars that PyPI packages hold, fetched into the user's cache."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from benchmarks.workloads import Answer, Workload
from eca_storage.toolchain import java_home

SOURCES = Path(__file__).with_name("java")
OPTIONS = ("-Xms2g", "-Xmx2g", "-XX:+AlwaysPreTouch", "-XX:+UseParallelGC")


@dataclass(frozen=True)
class JavaPeer:
    name: str  # of its class too
    version: str
    package: str
    jars: str


SIDDHI = JavaPeer("Siddhi", "5.1.7", "PySiddhi==5.1.0", "__PySiddhiProxy/target/lib")
FLINK = JavaPeer("Flink", "2.3.0", "apache-flink-libraries==2.3.0", "pyflink/lib")


class Program:
    """A JVM that waits between runs, so that its rounds are warm and can be interleaved."""

    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process = process
        self._log = log

    def run(self, events: int) -> tuple[Answer, float]:
        """The answer for the first `events`, and the seconds that the JVM measured."""
        print(events, file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("answer "):
                count, checksum, nanoseconds = map(int, line.split()[1:])
                return (count, checksum), nanoseconds / 1e9
        raise RuntimeError(f"the JVM stopped:\n{self._log.read_text()[-4000:]}")


@contextmanager
def started(peer: JavaPeer, workload: Workload) -> Iterator[Program]:
    with tempfile.TemporaryDirectory() as folder:
        events, log = Path(folder, "events"), Path(folder, "log")
        columns = [workload.columns[name] for name in ("type", "k", "x")]
        np.concatenate(columns).astype(">i4").tofile(events)
        path = os.pathsep.join([folder, str(_fetched(peer) / peer.jars / "*")])
        sources = [SOURCES / "Peer.java", SOURCES / f"{peer.name}.java"]
        subprocess.run(
            [_tool("javac"), "-proc:none", "-cp", path, "-d", folder, *sources], check=True
        )
        command = [_tool("java"), *OPTIONS, f"-Djava.io.tmpdir={folder}", "-cp", path, peer.name]
        command += [workload.name, str(workload.window), events]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **pipes) as process:
            try:
                yield Program(process, log)
            finally:
                process.kill()


def version() -> str:
    return (
        subprocess.check_output([_tool("javac"), "--version"], text=True)
        .replace("javac", "Java")
        .strip()
    )


def _tool(name: str) -> str:
    found = shutil.which(name, path=java_home() / "bin")
    if found is None:
        raise SystemExit(
            f"--java needs a whole JDK, and {java_home()} has no {name}: set JAVA_HOME"
        )
    return found


def _fetched(peer: JavaPeer) -> Path:
    folder = user_cache_path("eca") / "benchmarks" / peer.package.replace("==", "-")
    if not folder.exists():
        print(f"Fetching {peer.package} into {folder}", file=sys.stderr)
        unfinished = folder.with_name(f"{folder.name}.{os.getpid()}")
        pip = ["uv", "pip"] if shutil.which("uv") else [sys.executable, "-m", "pip"]
        install = ["install", "--quiet", "--no-deps", "--target", unfinished, peer.package]
        subprocess.run([*pip, *install], check=True)
        unfinished.rename(folder)
    return folder
