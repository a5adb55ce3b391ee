"""JUnit XML, in and out."""

from pinbump.jobs.junit.read import UnreadableJUnit, read_junit
from pinbump.jobs.junit.twins import join_files, named_alike
from pinbump.jobs.junit.write import render_junit

__all__ = ["UnreadableJUnit", "join_files", "named_alike", "read_junit", "render_junit"]
