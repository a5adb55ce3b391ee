"""From a failure to the project's line and torch's change, by reading both cells' files. Runs nothing."""
