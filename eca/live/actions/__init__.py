"""Runs firings: claims their lanes, shares out the threads, and makes the attempts."""
