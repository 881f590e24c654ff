"""Timing, reports and charts, which all suites share."""
