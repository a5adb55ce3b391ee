"""Turns built-in models, and the user's own, into the parameters of a test."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
import torch

from pinbump_suites import settings, user_models
from pinbump_suites.example import Example, Model


def each_model(
    *, default: Sequence[Model] = (), full: Sequence[Model] = (), users: bool = True
) -> pytest.MarkDecorator:
    """Run a test once per `model`: the default ones and the user's in both tiers, the rest in the full."""
    parameters = [pytest.param(model, id=model.__name__) for model in default]
    parameters += [
        pytest.param(model, id=model.__name__, marks=pytest.mark.full)
        for model in dict.fromkeys(full)
        if model not in default
    ]
    return pytest.mark.parametrize("model", parameters + (_user_parameters() if users else []))


def _user_parameters() -> list[Any]:
    parameters = []
    for path in settings.model_files():
        try:
            functions = user_models.model_functions(path)
        except user_models.ModelFileError:
            continue  # test_model_file_loads reports it, once
        for function in functions:
            name = f"user_{function[len(user_models.PREFIX) :]}"
            parameters.append(pytest.param(functools.partial(_user_example, path, function), id=name))
    return parameters


def _user_example(path: Path, function: str) -> Example:
    make = getattr(user_models.import_file(path), function)
    torch.manual_seed(0)  # again: the import may have drawn numbers, and only the first test pays for it
    return Example(*user_models.unpack(function, make(), torch.nn.Module))
