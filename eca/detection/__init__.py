"""Runs patterns in this process: `detect` on a complete history, and `Detector` on a stream."""

from eca.detection.batch import detect
from eca.detection.detector import Detector
