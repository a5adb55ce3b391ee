"""GitHub's `${{ }}` expressions, as far as pinbump's workflows use them, and how a runner reads a log."""

import json
import re
from functools import reduce

_TOKEN = re.compile(r"'[^']*'|&&|\|\||!(?!=)|[A-Za-z_][\w.-]*")
_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}


def evaluate(expression, contexts):
    def look_up(path):
        first, *rest = path.split(".")
        return reduce(lambda value, key: (value or {}).get(key), rest, contexts[first])

    def python(token):
        return token[0] if token[0][0] == "'" else _OPERATORS.get(token[0], f"look_up({token[0]!r})")

    contexts = contexts | {"fromJSON": json.loads, "always": lambda: True, "cancelled": lambda: False}
    contexts["format"] = str.format
    return eval(_TOKEN.sub(python, expression).strip(), {"look_up": look_up})


def text_of(value):
    return json.dumps(value) if isinstance(value, bool) else "" if value is None else str(value)


def expand(value, contexts):
    if isinstance(value, dict):
        return {key: expand(each, contexts) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if value.count("${{") == 1 and (whole := _EXPRESSION.fullmatch(value)):
        return evaluate(whole[1], contexts)
    return _EXPRESSION.sub(lambda found: text_of(evaluate(found[1], contexts)), value)


def is_due(item, contexts, succeeded):
    """A job's or a step's `if`, which implies success() unless it names another status."""
    condition = item.get("if", "1").removeprefix("${{").removesuffix("}}")
    return (succeeded or re.search(r"(always|cancelled)\(", condition)) and evaluate(condition, contexts)


def commands_in(log):
    """The lines that a runner would obey, less those that stop and resume its obeying."""
    commands, resume = [], None
    for line in map(str.lstrip, log.splitlines()):
        if resume:
            resume = None if line == f"::{resume}::" else resume
        elif line.startswith("::stop-commands::"):
            resume = line.split("::")[2]
        elif re.match(r"::.*::|.*##\[", line):
            commands.append(line)
    return commands


def outputs_in(text):
    pairs = re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", text)
    return {name: value for name, _, value in pairs} | dict(re.findall(r"(?m)^([\w-]+)=(.*)$", text))
