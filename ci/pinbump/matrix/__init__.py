"""matrix.yaml: from text to a checked Matrix and its cells. No network."""
