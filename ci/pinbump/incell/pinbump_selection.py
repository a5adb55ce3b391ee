"""Runs inside a cell, and chooses which of the tests that pytest finds are run, and in what order."""

from __future__ import annotations

import inspect
import os
import re
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest
from pinbump_ids import assign_shards, split_digest, steady

# What pinbump stores in place of a secret in a node id. See util/secrets.py.
_MASKED_SECRET = re.compile(r"\*\*\*\*~[0-9a-f]{8}")


class Selector:
    def __init__(self, config: pytest.Config, orders: dict[str, Any]) -> None:
        self._config, self._orders = config, orders
        self.not_run: list[str] = []
        self.split = ""
        self.in_other_shards = 0
        self._broken = set(orders["broken"])
        self._named: set[str] | None = None
        self._folders_of_named: set[str] = set()
        if orders["nodeids"] is not None and not orders["collects_all"]:
            self._named = {nodeid.partition("::")[0] for nodeid in orders["nodeids"]}
            for file in self._named:
                self._folders_of_named.update(_enclosing(file))

    def id_of(self, nodeid: str) -> str:
        """A node id without the group that xdist's `--dist loadgroup` may have added."""
        if getattr(self._config.option, "loadgroup", False) and nodeid.rfind("@") > nodeid.rfind("]"):
            return nodeid.rpartition("@")[0]
        return nodeid

    def _stored_id(self, nodeid: str) -> str:
        """A node id as pinbump stores it, with the folders of this cell and attempt shortened."""
        nodeid = self.id_of(nodeid)
        for long, short in self._orders["short_paths"]:
            nodeid = nodeid.replace(long, short)
        return nodeid

    def _is_needless(self, path: Path) -> bool:
        root = self._config.rootpath
        if (self._named is None and not self._broken) or root not in path.parents:
            return False
        name = path.relative_to(root).as_posix()
        if name in self._broken:
            return True
        if self._named is None or name in self._folders_of_named or path.name == "__init__.py":
            return False
        return self._named.isdisjoint(_enclosing(name))

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return self._is_needless(collection_path) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """Drop the needless paths from the arguments, since pytest never ignores a path that it was given."""
        if self._config.option.pyargs:
            return
        needed = []
        for argument in self._config.args:
            path = Path(os.path.normpath(self._config.invocation_params.dir / argument.partition("::")[0]))
            if not (self._is_needless(path) and path.exists()):
                needed.append(argument)
        self._config.args[:] = needed

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        yield  # the project's own hooks and filters come first
        orders = self._orders
        ids = {item: self._stored_id(item.nodeid) for item in items}
        chosen = list(items)
        if orders["nodeids"] is not None:
            chosen = _named(chosen, ids, orders["nodeids"])
        if orders["shard"]:
            chosen = self._in_shard(chosen, ids, **orders["shard"])
        if orders["unless"]:
            chosen = self._without_unless(chosen, ids)
        if orders["first"] and orders["nodeids"] is None:
            places = {nodeid: place for place, nodeid in enumerate(orders["first"])}
            chosen.sort(key=lambda item: places.get(ids[item], len(places)))
        if orders["done"]:
            chosen = self._not_done(chosen, ids)
        kept = set(chosen)
        if len(kept) < len(ids):
            self._config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = chosen

    def _in_shard(
        self, items: list[pytest.Item], ids: dict[pytest.Item, str], index: int, **split: Any
    ) -> list[pytest.Item]:
        shards = assign_shards([ids[item] for item in items], **split)
        self.split = split_digest(shards)
        ours = [item for item in items if shards[ids[item]] == index]
        self.in_other_shards = len(items) - len(ours)
        return ours

    def _without_unless(self, items: list[pytest.Item], ids: dict[pytest.Item, str]) -> list[pytest.Item]:
        """Leave out the tests that `unless` names. Those with one steady id go only if all are named."""
        named = Counter(map(steady, self._orders["unless"]))
        found = Counter(steady(ids[item]) for item in items)
        rest = []
        for item in items:
            name = steady(ids[item])
            if named[name] >= found[name] and not _may_have_subtests(item):
                self.not_run.append(self.id_of(item.nodeid))
            else:
                rest.append(item)
        return rest

    def _not_done(self, items: list[pytest.Item], ids: dict[pytest.Item, str]) -> list[pytest.Item]:
        """The tests that are left after a process of the same job has died."""
        done = {self._stored_id(nodeid) for nodeid in self._orders["done"]}
        renamed = Counter(map(steady, done.difference(ids.values())))
        rest = []
        for item in items:
            if ids[item] in done:
                continue
            if renamed[steady(ids[item])]:
                renamed[steady(ids[item])] -= 1
            else:
                rest.append(item)
        return rest


def _may_have_subtests(item: pytest.Item) -> bool:
    """Such a test can pass with none of them on the candidate, and only the baseline knows of any."""
    code = getattr(inspect.unwrap(getattr(item, "function", len)), "__code__", None)
    return "subtests" in getattr(item, "fixturenames", ()) or "subTest" in getattr(code, "co_names", ())


def _enclosing(nodeid: str) -> Iterator[str]:
    """The id itself, then its name without parameters, its classes, its file and its folders."""
    yield nodeid
    name = nodeid.partition("[")[0] if "::" in nodeid else nodeid
    for separator in ("::", "/"):
        while separator in name:
            yield name
            name = name.rpartition(separator)[0]
    yield name


def _named(items: list[pytest.Item], ids: dict[pytest.Item, str], wanted: list[str]) -> list[pytest.Item]:
    by_name: dict[str, list[pytest.Item]] = {}
    by_steady_id: dict[str, list[pytest.Item]] = {}
    for item in items:
        by_steady_id.setdefault(steady(ids[item]), []).append(item)
        for name in set(_enclosing(ids[item])):
            by_name.setdefault(name, []).append(item)
    chosen = []
    for nodeid in wanted:
        if nodeid in by_name:
            chosen += by_name[nodeid]
        elif _MASKED_SECRET.search(nodeid):
            pattern = re.compile(".+".join(map(re.escape, _MASKED_SECRET.split(steady(nodeid)))))
            siblings = by_name.get(nodeid.partition("[")[0], [])
            chosen += [item for item in siblings if pattern.fullmatch(steady(ids[item]))]
        else:
            chosen += by_steady_id.get(steady(nodeid), [])
    return list(dict.fromkeys(chosen))
