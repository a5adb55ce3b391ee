"""Each part of the TOSA flow imports. The model tests that need a broken part fail with the same error."""

import pytest
from pinbump_suites import tosa_flow
from pinbump_suites.imports import load
from pinbump_suites.model_file_test import test_model_file_loads  # noqa: F401

PARTS = {
    "partitioner": tosa_flow.PARTITIONER,
    "quantizer": tosa_flow.QUANTIZER,
    "reference_model": tosa_flow.REFERENCE_MODEL,
}


@pytest.mark.parametrize("part", PARTS)
def test_import(part: str) -> None:
    load(PARTS[part])
