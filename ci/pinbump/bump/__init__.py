"""Moving the pin: choose the wheels, make the change in a copy, prove it, then write it.

bumping.py composes the steps:
starting_point → proposal (companions) → preparing → validation (evidence) → remaining, describe
preparing = builds, machines → comparison → stage, commands → installs (requirement_sets, resolving)
            → lock_commands, lock_tools
"""
