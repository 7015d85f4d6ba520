"""A look inside a Detector."""

from eca_detectors.operators.scan.operator import Scanner


def scanners_of(detector):
    return [each for each in detector._engine._graph.operators if isinstance(each, Scanner)]


def scanner_of(detector):
    (scanner,) = scanners_of(detector)
    return scanner


def state_of(detector):
    """Its entries, and the clock at which it next has work."""
    return sum(detector._engine.state_sizes().values()), detector._engine.next_due()
