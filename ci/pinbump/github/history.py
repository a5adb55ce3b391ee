"""Finding the previous night's report among the repository's artifacts."""

from pinbump.github.api import Api
from pinbump.github.event import WorkflowRun


def previous_run(api: Api, run: WorkflowRun, artifact: str) -> int | None:
    """The newest earlier run on this branch that still has the artifact."""
    origins = (
        found.get("workflow_run") or {}
        for found in api.each("actions/artifacts", "artifacts", name=artifact)
        if not found["expired"]
    )
    earlier = (
        int(origin["id"])
        for origin in origins
        # A fork's pull request can upload under any name, from a branch of any name.
        if origin.get("head_branch") == run.branch
        and origin["head_repository_id"] == origin["repository_id"]
        and origin["id"] < run.id
    )
    return max(earlier, default=None)
