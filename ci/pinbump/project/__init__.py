"""The project's files: each cell's copy of them, and what has changed since."""
