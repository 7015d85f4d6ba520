"""Builds a `Scan`: its types' events, marked with the leaves that they fit, merged and scanned."""

from eca_detectors.graph.demand import in_stable_order
from eca_detectors.graph.workshop import Part, Workshop
from eca_detectors.operators.base import Stream
from eca_detectors.operators.distinct import Distinct
from eca_detectors.operators.merge import Merge
from eca_detectors.operators.scan.index import mark_words
from eca_detectors.operators.scan.marking import Marking
from eca_detectors.operators.scan.operator import Scanner
from eca_detectors.operators.scan.pattern import planes_of
from eca_detectors.plan import SELF, Kind
from eca_detectors.plan.nodes import Scan
from eca_detectors.program.reads import slots_read
from eca_detectors.values.layout import Computed, Field, Layout


def build_scan(shop: Workshop, part: Part, scan: Scan) -> Stream:
    stream = _stream(shop, part, scan)
    groups = [shop.group(scan, step.leaves[0].name) for step in scan.steps if step.repeated]
    layout = shop.layout(scan, [stream.layout], groups)
    found = shop.add(part, "scan", Scanner(stream, scan, layout, shop.resources))
    if scan.every is not None and not scan.consume:
        # Only a sliding window can begin its run at the same event as another.
        return shop.add(part, "distinct", Distinct(found, by_position=True))
    return found


def _stream(shop: Workshop, part: Part, scan: Scan) -> Stream:
    planes, leaves = planes_of(scan), scan.stream_leaves()
    fields = (*shop.demand.fields(scan), *slots_read(scan.where))
    features = in_stable_order(slot.feature for slot in fields if isinstance(slot, Field))
    marks = [Computed(f"marks {n}", Kind.DURATION) for n in range(mark_words(len(planes) + 1))]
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
        marking = Marking(shop.build(leaf, False), tests, layout, len(marks), shop.resources.pool)
        marked.append(shop.add(part, ("marking", type_), marking))
    return shop.add(part, "merge", Merge(marked)) if len(marked) > 1 else marked[0]
