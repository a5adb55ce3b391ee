"""JUnit XML, in and out."""

from pinbump.jobs.junit.read import read_junit
from pinbump.jobs.junit.text import UnreadableJUnit
from pinbump.jobs.junit.write import render_junit
from pinbump.model.twins import join_files

__all__ = ["UnreadableJUnit", "join_files", "read_junit", "render_junit"]
