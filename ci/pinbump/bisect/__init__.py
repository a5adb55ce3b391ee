"""Finding the first bad wheel between two versions of torch.

question → steps (record) → symptoms → search → answer → report. run.py composes them.
"""
