"""`known` and `blocking`: what is excused, and what blocks beyond new failures."""

from datetime import date

from pinbump.model.settings import Known, Policy
from pinbump.util.yaml_nodes import Node

_PATTERNS = ("test", "cause", "cell")


def read_policy(top: dict[str, Node]) -> Policy:
    blocking = top["blocking"].fields(("flaky", "observations")) if "blocking" in top else {}
    observations = blocking["observations"].items() if "observations" in blocking else []
    return Policy(
        known=tuple(map(_read_known, top["known"].items())) if "known" in top else (),
        flaky_blocks="flaky" in blocking and blocking["flaky"].boolean(),
        blocking_observations=tuple(item.text() for item in observations),
    )


def _read_known(node: Node) -> Known:
    fields = node.fields((*_PATTERNS, "link", "expires", "reason"), {"until": "expires", "url": "link"})
    if not fields.keys() & _PATTERNS:
        raise node.error("a `known` entry needs `test`, `cause` or `cell`, to say what it covers.")
    for key, example in (("link", "the address of its bug report"), ("expires", "a date such as 2027-01-31")):
        if key not in fields:
            raise node.error(f"a `known` entry needs `{key}`: {example}.")
    if not fields["link"].text().startswith(("https://", "http://")):
        raise fields["link"].error("`link` is a web address that starts with https://.")
    try:
        expires = date.fromisoformat(fields["expires"].text())
    except ValueError:
        raise fields["expires"].error("`expires` is a date written year first, such as 2027-01-31.") from None
    texts = {key: value.text() for key, value in fields.items() if key != "expires"}
    return Known(expires=expires, **texts)
