"""A run as a whole: what it covers, where it is kept, and how its stages join."""
