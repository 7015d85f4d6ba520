"""A look inside a Detector."""

from eca_detectors.operators.scan.operator import Scanner


def scanner_of(detector):
    (scanner,) = (each for each in detector._engine._graph.operators if isinstance(each, Scanner))
    return scanner


def state_of(detector):
    """Its entries, and the clock at which it next has work."""
    return sum(detector._engine.state_sizes().values()), detector._engine.next_due()
