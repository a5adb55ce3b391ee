"""Checks: inspections of a cell that run none of the project's code."""
