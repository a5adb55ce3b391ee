"""Choosing every package around a cell's torch, with the project's own lock and sources."""
