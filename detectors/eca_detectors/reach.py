"""How far in time the parts of a rule reach: what state they need, and what can affect a match."""

from dataclasses import dataclass
from typing import assert_never

from eca_detectors import plan_walk
from eca_detectors.plan import (
    EVENT_TIME,
    Absence,
    Call,
    Choose,
    Constant,
    Context,
    Having,
    Join,
    Leaf,
    Node,
    Once,
    Op,
    Period,
    Pick,
    Read,
    RulePlan,
    Scan,
    Sequence,
    Step,
    Ticks,
    Timer,
    Union,
    Window,
)
from eca_detectors.units import DAY

FOREVER = 2**62

# With a day to spare for a change of the clocks.
_CALENDAR_DAYS = {"day": 2, "week": 8, "month": 32}


@dataclass(frozen=True)
class Reach:
    """Matches at time t depend only on the events in [t - before, t + after]."""

    before: int
    after: int


@dataclass(frozen=True)
class Lag:
    """How long before a sequence's terminator a step's range can end and begin."""

    end: int
    begin: int


def limit(duration: int | None) -> int:
    return FOREVER if duration is None else duration


def total(*durations: int) -> int:
    return min(sum(durations), FOREVER)


def longest(period: Period | None) -> int:
    if period is None:
        return FOREVER
    return period.length or _CALENDAR_DAYS[period.unit or "day"] * DAY


def consumes(node: Node) -> bool:
    if isinstance(node, Join):
        return node.context not in (Context.ALL, Context.RECENT)
    return isinstance(node, Scan) and bool(node.consume)


def span(node: Node) -> int:
    """The longest that an occurrence can last, from its start to its time."""
    match node:
        case Leaf() | Ticks():
            return 0
        case Union() | Choose() | Once() | Having():
            return max(span(operand) for operand in plan_walk.operands(node))
        case Join():
            gapped = max(span(node.right), total(limit(node.gap), span(node.left)))
            return min(limit(node.within), gapped)
        case Sequence():
            formed = lags(node)[1]
            waits = [
                limit(node.within) if absence.within is None else total(formed, absence.within)
                for absence in trailing(node)
            ]
            return max([formed, *waits])
        case Scan():
            return limit(node.within)
        case Timer():
            return limit(fixed_delay(node))
        case _:
            assert_never(node)


def fixed_delay(timer: Timer) -> int | None:
    """The delay of a timer that is set to its event's own time plus a constant."""
    match timer:
        case Timer(Leaf(), Call(Op.ADD, operands=(Read(input=read), Constant(value=int(delay))))):
            return max(delay, 0) if read == EVENT_TIME else None
        case _:
            return None


def terminator_index(sequence: Sequence) -> int:
    return max(at for at, step in enumerate(sequence.steps) if isinstance(step, Step))


def trailing(sequence: Sequence) -> list[Absence]:
    after = sequence.steps[terminator_index(sequence) + 1 :]
    return [step for step in after if isinstance(step, Absence)]


def trailing_wait(sequence: Sequence) -> int:
    """The longest from the terminator to the deadline."""
    own = [absence.within for absence in trailing(sequence)]
    return max((limit(sequence.within if w is None else w) for w in own), default=0)


def lags(sequence: Sequence) -> tuple[dict[int, Lag], int]:
    """The lag of each step before the terminator, and the span of a formed sequence."""
    within, found = limit(sequence.within), {}
    start, absences = 0, []
    for at in range(terminator_index(sequence), -1, -1):
        step = sequence.steps[at]
        if isinstance(step, Absence):
            absences.append(at)
            found[at] = Lag(start, within if step.within is None else total(start, step.within))
            continue
        latest = 0
        if at != terminator_index(sequence):
            latest = min(within, total(start, limit(step.gap)))
            found |= dict.fromkeys([at, *absences], Lag(start, latest))
        start, absences = min(within, total(latest, span(step.node))), []
    return found, start


def name_lag(node: Node, name: str) -> int:
    """How long before an occurrence's time the event bound to a name can lie."""
    if isinstance(node, Having):
        return name_lag(node.operand, name)
    if not isinstance(node, Sequence):
        return span(node)
    found, _ = lags(node)
    for at, step in enumerate(node.steps):
        if isinstance(step, Step) and name in plan_walk.names(step.node):
            before_terminator = total(found[at].begin if at in found else 0, span(step.node))
            return min(span(node), total(before_terminator, trailing_wait(node)))
    return span(node)


def window_reach(window: Window, operand: Node) -> int:
    length = longest(window.period) if window.within is None else window.within
    return total(length, 0 if window.upto is None else name_lag(operand, window.upto))


def with_values(rule: RulePlan) -> Having:
    """A node that reads what the rule's root and its `select` do."""
    return Having(rule.root, tuple(plan_walk.selected(rule)))


def reach(rule: RulePlan) -> Reach | None:
    """None if an event can affect matches at any distance."""
    root = with_values(rule)
    found = Reach(_before(root), _after(root))
    return found if max(found.before, found.after) < FOREVER else None


def _before(node: Node) -> int:
    own = max((_before(operand) for operand in plan_walk.operands(node)), default=0)
    match node:
        case Leaf() | Union():
            return own
        case Having():
            windows = plan_walk.windows(node.terms)
            return max([own, *(window_reach(window, node.operand) for window in windows)])
        case Join() if not consumes(node):
            return total(own, min(limit(node.within), limit(node.gap)))
        case Sequence():
            earliest = max((lag.begin for lag in lags(node)[0].values()), default=0)
            return total(own, earliest, trailing_wait(node))
        case Choose():
            return total(own, longest(node.period))
        case Scan(every=None) if not consumes(node):
            return limit(node.within)
        case _:
            return FOREVER


def _after(node: Node) -> int:
    own = max((_after(operand) for operand in plan_walk.operands(node)), default=0)
    if isinstance(node, Choose) and node.pick is Pick.LAST:
        return total(own, longest(node.period))
    return own


def unbounded_parts(rule: RulePlan) -> list[Node]:
    """The nodes that keep occurrences with no window to free them."""
    parts = [rule.root] if keeps_forever(with_values(rule)) else []
    return list(dict.fromkeys([*parts, *filter(keeps_forever, plan_walk.descendants(rule.root))]))


def keeps_forever(node: Node) -> bool:
    match node:
        case Join():
            return min(limit(node.within), limit(node.gap)) == FOREVER and not keeps_one(node)
        case Sequence():
            return any(
                lag.begin == FOREVER and not step_keeps_one(node.steps[at], lag)
                for at, lag in lags(node)[0].items()
            )
        case Having():
            windows = plan_walk.windows(node.terms)
            return any(window_reach(window, node.operand) == FOREVER for window in windows)
        case _:
            return False


def join_pick(join: Join) -> Pick:
    """Which of its candidates an arrival pairs with."""
    if join.pick is not Pick.EACH:
        return join.pick
    return {Context.RECENT: Pick.LAST, Context.CHRONICLE: Pick.FIRST}.get(join.context, Pick.EACH)


def can_share_events(join: Join) -> bool:
    """Whether an arrival can hold an event of one of its candidates."""
    if join.ordered and span(join.right) == 0:
        return False
    return not plan_walk.bound_types(join.left).isdisjoint(plan_walk.bound_types(join.right))


def keeps_one(join: Join) -> bool:
    """Whether of all that waited on a key, only the oldest or the newest can still be picked."""
    return not (
        consumes(join) or join.where or join_pick(join) is Pick.EACH or can_share_events(join)
    )


def step_keeps_one(step: Step | Absence, lag: Lag) -> bool:
    """The same for a step of a sequence. Of a negated leaf, only the newest matters."""
    if step.where:
        return False
    if isinstance(step, Step) and step.pick is not Pick.LAST:
        return step.pick is Pick.FIRST and step.gap is None  # a gap can rule the oldest out
    return lag.end < FOREVER


def newest_suffices(pick: Pick, operand: Node, within: int | None) -> bool:
    """Under `within`, an older occurrence that started later can be left as the last candidate."""
    return pick is Pick.LAST and (within is None or span(operand) == 0)
