"""`Scan` over the stream of one key: window after window, one run each."""

import math
from dataclasses import dataclass, field

from eca import AllOf, Each, Events, Not, Repeat
from tests.reference.expressions import mentioned, passes, terms_of
from tests.reference.leaves import accepts
from tests.reference.occurrences import MICROSECOND, NEVER, span


@dataclass
class Step:
    leaves: list
    least: int = 1
    most: float = 1
    repeated: bool = False
    each: bool = False
    forbidden: list = field(default_factory=list)


def steps_of(scan):
    steps = []
    for step in scan.steps:
        match step:
            case Not():
                steps[-1].forbidden.append(step.leaf)
            case Repeat():
                steps.append(Step([step.leaf], step.min, step.max or math.inf, repeated=True))
            case AllOf():
                steps.append(Step(list(step.leaves)))
            case Each():
                steps.append(Step([step.operand], each=True))
            case _:
                steps.append(Step([step]))
    return steps


class Run:
    def __init__(self, scan):
        self.steps, self.terms = steps_of(scan), terms_of(scan)
        self.taken = {}
        self.previous = None

    def fits(self, leaf, event):
        bindings = {name: events[-1] for name, events in self.taken.items()} | {leaf.binding: event}
        testable = [t for t in self.terms if leaf.binding in mentioned(t) <= set(bindings)]
        return accepts(leaf, event) and passes(testable, bindings, self.previous)

    def taker(self, step, event):
        """The step's first leaf that has room and that the event fits."""
        open_leaves = [leaf for leaf in step.leaves if self._count(leaf) < step.most]
        return next((leaf for leaf in open_leaves if self.fits(leaf, event)), None)

    def take(self, leaf, event):
        self.taken.setdefault(leaf.binding, []).append(event)
        self.previous = event

    def satisfies(self, step):
        return all(self._count(leaf) >= step.least for leaf in step.leaves)

    def bindings(self):
        repeated = {step.leaves[0].binding for step in self.steps if step.repeated}
        return {n: tuple(taken) if n in repeated else taken[0] for n, taken in self.taken.items()}

    def _count(self, leaf):
        return len(self.taken.get(leaf.binding, []))


def windows(scan, stream):
    """Each window's events, and the time by which it has surely ended."""
    for index, event in enumerate(stream):
        if scan.every is not None:
            opens = index % scan.every.count == 0
        else:
            opens = Run(scan).taker(steps_of(scan)[0], event) is not None
        if opens and isinstance(scan.within, Events):
            window = stream[index : index + scan.within.count]
            yield window, window[-1].time if len(window) == scan.within.count else NEVER
        elif opens:
            end = event.time + span(scan.within)
            yield [each for each in stream[index:] if each.time <= end], end + MICROSECOND


def matches(scan, stream):
    """(last event, bindings), window by window."""
    consumed = set()
    for window, _ in windows(scan, stream):
        if scan.every is None and window[0] in consumed:
            continue
        for event, bindings in _run(scan, window, consumed):
            yield event, bindings
            for name in _consumed_names(scan, bindings):
                bound = bindings[name]
                consumed.update(bound if isinstance(bound, tuple) else [bound])


def _run(scan, window, consumed):
    run = Run(scan)
    step, *later = run.steps
    for event in window:
        if event in consumed:
            continue
        if run.satisfies(step) and (leaf := run.taker(later[0], event)):
            if later[0].each:
                yield event, run.bindings() | {leaf.binding: event}
                if any(consumed.intersection(taken) for taken in run.taken.values()):
                    return
                continue
            step, *later = later
            run.take(leaf, event)
        elif leaf := run.taker(step, event):
            run.take(leaf, event)
        elif not run.taken:
            continue
        elif scan.contiguous or (
            run.satisfies(step) and any(run.fits(leaf, event) for leaf in step.forbidden)
        ):
            return
        if not later and run.satisfies(step):
            yield event, run.bindings()
            return


def _consumed_names(scan, bindings):
    if isinstance(scan.consume, bool):
        return list(bindings) if scan.consume else []
    return [leaf if isinstance(leaf, str) else leaf.binding for leaf in scan.consume]
