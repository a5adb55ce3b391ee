"""Reading the names in a checkpoint without loading it."""

import collections
import fractions
import pickle
import zipfile

import pytest

from pinbump.checks.checkpoints import names_in_checkpoint

SAVED = [collections.OrderedDict(torch=1), collections.Counter(), fractions.Fraction(1)]
NAMES = ["collections:OrderedDict", "collections:Counter", "fractions:Fraction"]


@pytest.mark.parametrize("protocol", [2, 4])
def test_both_of_torchs_formats_are_read(tmp_path, protocol):
    pickled = pickle.dumps(SAVED, protocol)
    with zipfile.ZipFile(tmp_path / "new.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickled)
    (tmp_path / "old.pt").write_bytes(pickle.dumps(1, protocol) * 3 + pickled + b"\x80 raw tensors")
    assert names_in_checkpoint(tmp_path / "new.pt") == names_in_checkpoint(tmp_path / "old.pt") == NAMES


def test_another_kind_of_file_names_nothing_and_a_cut_one_is_an_error(tmp_path):
    (tmp_path / "paths.pth").write_text("/src/torch\n")
    assert names_in_checkpoint(tmp_path / "paths.pth") == []
    (tmp_path / "cut.pkl").write_bytes(pickle.dumps(SAVED)[:-9])
    with pytest.raises(ValueError, match="not enough data"):
        names_in_checkpoint(tmp_path / "cut.pkl")
