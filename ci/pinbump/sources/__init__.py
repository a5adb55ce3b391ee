"""Where results come from. Each module has a `Source` for the one driver in triage/driver.py."""
