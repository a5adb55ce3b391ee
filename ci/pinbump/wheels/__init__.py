"""Wheel indexes: reading them, and choosing exact wheels for cells. Installs nothing."""
