"""Running patterns in this process: on a whole history, or on a stream."""

from eca.detection.detector import Detector
from eca.detection.whole import detect

__all__ = ["Detector", "detect"]
