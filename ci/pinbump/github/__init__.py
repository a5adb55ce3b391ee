"""GitHub Actions as the engine of a matrix: plan once, run each cell as a job, report."""
