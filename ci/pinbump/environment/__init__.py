"""One environment per cell: locked, built with uv, probed and kept."""
