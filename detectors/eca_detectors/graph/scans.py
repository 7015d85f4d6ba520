"""Builds a `Scan`: its types' events, marked with the leaves that they fit, merged and scanned."""

from eca_detectors.graph.context import BuildContext, GraphNode
from eca_detectors.graph.required_fields import in_stable_order
from eca_detectors.operators.base import Stream
from eca_detectors.operators.distinct import Distinct
from eca_detectors.operators.scan.classifier import LeafClassifier
from eca_detectors.operators.scan.index import flag_words
from eca_detectors.operators.scan.operator import Scanner
from eca_detectors.operators.scan.pattern import bitmap_numbers
from eca_detectors.operators.stateless import Merge
from eca_detectors.plan import SELF, Kind
from eca_detectors.plan.nodes import Scan
from eca_detectors.program.reads import slots_read
from eca_detectors.values.layout import ComputedSlot, FieldSlot, Layout


def build_scan(ctx: BuildContext, owner: GraphNode, scan: Scan) -> Stream:
    stream = _stream(ctx, owner, scan)
    groups = [ctx.group(scan, step.leaves[0].name) for step in scan.steps if step.repeated]
    layout = ctx.layout(scan, [stream.layout], groups)
    found = ctx.add(owner, "scan", Scanner(stream, scan, layout, ctx.resources))
    if scan.every is not None and not scan.consume:
        # Only a sliding window can begin its run at the same event as another.
        return ctx.add(owner, "distinct", Distinct(found, by_position=True))
    return found


def _stream(ctx: BuildContext, owner: GraphNode, scan: Scan) -> Stream:
    planes, leaves = bitmap_numbers(scan), scan.stream_leaves()
    fields = (*ctx.required.fields(scan), *slots_read(scan.where))
    features = in_stable_order(slot.feature for slot in fields if isinstance(slot, FieldSlot))
    marks = [ComputedSlot(f"marks {n}", Kind.DURATION) for n in range(flag_words(len(planes) + 1))]
    key_kinds = next(iter(leaves.values())).key_kinds
    layout = Layout.of_event(SELF, features, key_kinds).extended(*marks)
    marked = []
    for type_, leaf in leaves.items():
        tests = {
            plane: accept.where
            for accepts, plane in planes.items()
            for accept in accepts
            if accept.type == type_
        }
        marking = LeafClassifier(
            ctx.build(leaf, False), tests, layout, len(marks), ctx.resources.pool
        )
        marked.append(ctx.add(owner, ("marking", type_), marking))
    return ctx.add(owner, "merge", Merge(marked)) if len(marked) > 1 else marked[0]
