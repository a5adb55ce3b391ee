"""Showing a triage, a plan or progress. Text from tests stays text in every format."""
