"""Stand-in wheels, a loopback index that serves them, and a project to run pinbump in."""
