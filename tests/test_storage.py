import pytest

import nbhelpers as nb
from nbhelpers.storage import FORMAT, digest, read_record, staged, write_record


def test_a_file_takes_its_name_only_when_whole(tmp_path):
    target = tmp_path / "new" / "file"
    with staged(target) as draft:
        draft.write_text("first")
        assert not target.exists()
    with pytest.raises(KeyboardInterrupt), staged(target) as draft:
        draft.write_text("half of the sec")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in target.parent.iterdir()] == [("file", "first")]


def test_a_folder_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="full"), staged(tmp_path / "folder") as draft:
        (draft / "inner").mkdir(parents=True)
        raise OSError("full")
    assert not list(tmp_path.iterdir())


def test_a_record_comes_back_as_written(tmp_path):
    write_record(tmp_path / "record.json", {"size": "4 µm"})
    assert read_record(tmp_path / "record.json") == {"size": "4 µm"}


@pytest.mark.parametrize("contents", [b"", b'{"format": 1', b"{}", b"[]", b"3", b'{"format": "x"}', b"\xff"])
def test_a_damaged_record_is_named(tmp_path, contents):
    (tmp_path / "record.json").write_bytes(contents)
    with pytest.raises(nb.InputError, match=r"record\.json is damaged"):
        read_record(tmp_path / "record.json")


def test_a_newer_format_is_refused(tmp_path):
    write_record(tmp_path / "record.json", {"format": FORMAT + 1})
    with pytest.raises(nb.InputError, match="Upgrade nbhelpers"):
        read_record(tmp_path / "record.json")


def test_a_digest_ignores_the_order_of_keys_only():
    assert digest({"a": 1, "b": [2, 3]}) == digest({"b": [2, 3], "a": 1}) != digest({"a": 1, "b": [3, 2]})
