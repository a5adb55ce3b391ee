"""Finding the first bad wheel between two versions of torch. `pinbump supported` is built on it too.

question → listing → trials (record) → symptoms → repeats, counting → search → answer → bug_report.
bisection.py composes them.
"""
