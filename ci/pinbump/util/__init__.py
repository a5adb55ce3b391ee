"""Plumbing that knows nothing of torch or of tests."""
