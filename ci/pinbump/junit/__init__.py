"""JUnit XML, in and out."""

from pinbump.junit.read import OUTPUT_TYPE, UnreadableJUnit, read_junit
from pinbump.junit.write import render_junit

__all__ = ["OUTPUT_TYPE", "UnreadableJUnit", "read_junit", "render_junit"]
