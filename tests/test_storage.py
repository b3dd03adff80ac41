import os

import pytest

import nbhelpers as nb
from nbhelpers.storage import FORMAT, digest, read_record, staged, write_record


def test_a_file_takes_its_name_only_when_whole(tmp_path):
    target = tmp_path / "new" / "file"
    with staged(target) as draft:
        draft.write_text("first", encoding="utf-8")
        assert not target.exists()
    with pytest.raises(KeyboardInterrupt), staged(target) as draft:
        draft.write_text("half of the sec", encoding="utf-8")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text(encoding="utf-8")) for file in target.parent.iterdir()] == [
        ("file", "first")
    ]


def test_a_folder_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="full"), staged(tmp_path / "folder") as draft:
        (draft / "inner").mkdir(parents=True)
        raise OSError("full")
    assert not list(tmp_path.iterdir())


def test_a_record_comes_back_as_written(tmp_path):
    write_record(tmp_path / "record.json", {"size": "4 µm"})
    assert read_record(tmp_path / "record.json") == {"format": FORMAT, "size": "4 µm"}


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


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
@pytest.mark.parametrize(
    ("umask", "file", "folder"), [(0o022, 0o640, 0o750), (0o002, 0o660, 0o770), (0o077, 0o600, 0o700)]
)
def test_other_accounts_are_shut_out_and_the_group_follows_the_umask(tmp_path, umask, file, folder):
    before = os.umask(umask)
    try:
        with staged(tmp_path / "model") as draft:
            assert draft.parent.stat().st_mode & 0o007 == 0
            draft.mkdir()
            (draft / "open").touch(0o666)
            (draft / "shut").touch(0o600)
    finally:
        os.umask(before)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"model": folder, "open": file, "shut": file}


def test_only_drafts_are_swept(tiny_study):
    kept = [tiny_study.path / "coded" / name for name in (".20260131.xlsx.entries/1.json", ".20260131.xlsx")]
    for path in kept:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    tiny_study.train("keywords")
    assert all(path.exists() for path in kept)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_nothing_of_a_study_or_its_exports_is_open_to_other_accounts(make_study, reports, tmp_path):
    before = os.umask(0o022)
    try:
        run = make_study(tmp_path / "runs" / "study").train("keywords")
        model = nb.load_model(run.export(tmp_path / "model"))
        nb.code_file(model, reports(), output=tmp_path / "coded.xlsx")
    finally:
        os.umask(before)
    made = [path for path in tmp_path.rglob("*") if path.is_dir() or path.stat().st_size]
    assert len(made) > 20 and [path.name for path in made if path.stat().st_mode & 0o007] == []
