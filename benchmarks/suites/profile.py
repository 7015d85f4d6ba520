"""Where the engine's time goes on one thread, for tuning.

Each function's own time under `cProfile` is added to the stage that its file belongs to. The
profiler slows Python but not kernels, so it overstates "100 rules", the last of the sweeps.
"""

import cProfile
import statistics
from dataclasses import replace
from pathlib import Path

from benchmarks.families import Family
from benchmarks.harness import Results, check, markdown_table
from benchmarks.peers import aip
from benchmarks.suites import Settings, engine, fused_answer, sweeps
from benchmarks.workloads import R5, WORKLOADS, Answer, Workload

STAGES = {
    "Routing and making rows": ("section", "counting_sort", "source", "stateless"),
    "Storing and freeing": ("buckets", "directory"),
    "Probing and pairing": ("step", "probe", "consuming_join"),
    "Aggregates": ("window",),
}
REST = "The rest: compiling, validating, copying, reporting"


def run(settings: Settings) -> Results:
    workloads = {each.name: settings.sized(each) for each in WORKLOADS}
    workloads["r5, long window"] = replace(workloads["r5"], window=100 * R5.window)
    columns = {
        name: _stages(each, fused_answer(each), settings) for name, each in workloads.items()
    }
    many = Family(settings.count(sweeps.EVENTS), rules=100, groups=10)
    columns["100 rules"] = _stages(many.workload, aip.load(many)(), settings)
    rows = [
        [stage, *(f"{each[stage]:.0f}" for each in columns.values())] for stage in (*STAGES, REST)
    ]
    return Results(diagnostics=[markdown_table(["Nanoseconds an event", *columns], rows)])


def _stages(workload: Workload, answer: Answer, settings: Settings) -> dict[str, float]:
    ours = engine(workload)
    check(workload.name, ours.answer(ours.run()), answer)
    rounds = []
    for _ in range(settings.rounds):
        with cProfile.Profile() as profile:
            ours.run()
        rounds.append(_seconds(profile))
    return {
        stage: statistics.median(each[stage] for each in rounds) / workload.events * 1e9
        for stage in (*STAGES, REST)
    }


def _seconds(profile: cProfile.Profile) -> dict[str, float]:
    """Numba reports a kernel to the profiler as the Python function that it was compiled from."""
    stages = {module: stage for stage, modules in STAGES.items() for module in modules}
    seconds = dict.fromkeys((*STAGES, REST), 0.0)
    for entry in profile.getstats():
        file = Path(getattr(entry.code, "co_filename", ""))
        stage = stages.get(file.stem, REST) if "eca_detectors" in file.parts else REST
        seconds[stage] += entry.inlinetime
    return seconds
