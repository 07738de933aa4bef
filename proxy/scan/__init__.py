"""Judging stored objects, and keeping a report for each that is in violation."""
