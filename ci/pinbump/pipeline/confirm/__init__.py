"""The stage after a candidate's job: reruns, rechecks and explanations of its failures."""
