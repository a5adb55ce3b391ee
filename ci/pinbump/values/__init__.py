"""Recording a baseline's calls into torch, and replaying them, by way of incell/pinbump_calls."""
