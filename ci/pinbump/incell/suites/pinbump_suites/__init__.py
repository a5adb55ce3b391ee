"""Code shared by the built-in suites. It runs inside a cell, where pinbump itself is not installed."""
