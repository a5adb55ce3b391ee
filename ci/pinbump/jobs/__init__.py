"""Running one suite in one ready environment."""
