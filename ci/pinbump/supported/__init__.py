"""Which of the torch versions that a library declares it really supports. Built on bisect's trials.

declared → releases → search (failures) → answer → table
"""
