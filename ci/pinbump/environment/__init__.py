"""From a lock to a ready environment: installing, setting up and probing."""
