"""Moving the pin: choose the wheels, prove them, then write the edits.

today → proposal (companions) → cells → evidence → describe. commands/bump.py composes them.
"""
