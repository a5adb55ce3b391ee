from pinbump.util import surroundings


def test_a_folder_is_divided_round_what_no_overlay_can_hide(tmp_path):
    for name in ("cache", "tmp", "data", "odd"):
        (tmp_path / name).mkdir()
    (tmp_path / "model.pt").touch()
    own = tmp_path / "cache", tmp_path / "tmp"
    found = surroundings.divided([tmp_path], own, lambda folder: folder.name != "odd")
    assert found.covered == (tmp_path / "data",)
    assert found.watched == (tmp_path / "model.pt", tmp_path / "odd")
