"""Records a project's calls into torch, and replays each of them on two torches.

It runs inside cells, so it needs only torch and the standard library, from Python 3.8.

    startup   → recorder → sampling    in every process of a baseline's job
    compare   → judge → shrink → script    in the baseline, with `replay` serving in the candidate
    names, calls    what may be called, and how a call is stored
"""
