"""The type of the `observe` fixture."""

from typing import Callable

# A list is compared as a set, a string or an integer exactly, and `error` by its order of magnitude.
Observe = Callable[[str, "list[str] | str | int | float"], None]
