"""A study on a network share, in a synced folder, or in a group's."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import nbhelpers as nb
from nbhelpers import storage

posix = pytest.mark.skipif(os.name == "nt", reason="needs links, modes or flock")


def refusing(code):
    def refuse(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return refuse


@posix
@pytest.mark.parametrize(
    ("calls", "code"),
    [
        (["os.chmod", "os.fchmod"], errno.EPERM),
        (["os.chmod", "os.fchmod"], errno.ENOTSUP),
        (["fcntl.flock"], errno.ENOSYS),
        (["fcntl.flock"], errno.ENOLCK),
    ],
)
def test_a_share_without_modes_or_locks_holds_a_study(make_study, tmp_path, monkeypatch, calls, code):
    for call in calls:
        monkeypatch.setattr(call, refusing(code))
    study = make_study(tmp_path / "study")
    (study.path / "work" / "saving.lock").touch()
    with storage.staged(study.path / "runs" / ".living") as living:
        living.write_text("another job's", encoding="utf-8")
        run = study.train("keywords")
        assert living.exists()
    assert nb.load_model(run.export(tmp_path / "model")).name == "keywords"


@posix
@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_all_that_is_made_in_a_group_s_folder_is_the_group_s(make_study, tmp_path, umask):
    tmp_path.chmod(0o2775)
    before = os.umask(umask)
    try:
        make_study(tmp_path / "studies" / "study").train("cnn").export(tmp_path / "model")
    finally:
        os.umask(before)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o770), (False, 0o660)}


def test_a_colleague_s_closed_run_is_named_and_left_alone(tiny_study, monkeypatch, capsys):
    mine, theirs = tiny_study.train("tfidf"), tiny_study.train("keywords")
    read = storage.read_json
    monkeypatch.setattr(
        storage,
        "read_json",
        lambda path: refusing(errno.EACCES)() if theirs.path in path.parents else read(path),
    )
    assert tiny_study.runs == [mine] and len(tiny_study.scores())
    assert "may not read it" in capsys.readouterr().out
    assert tiny_study.train("fragments").name == "fragments"
    with pytest.raises(nb.InputError, match="chmod -R g"):
        tiny_study.train("keywords")
    assert theirs.path.exists()


@pytest.mark.parametrize("name", ["{} (conflicted copy 2026-01-31)", "{} 2", "{}-LAPTOP", "Copy of {}"])
def test_a_conflict_copy_is_the_same_run(tiny_study, name):
    run = tiny_study.train("keywords")
    shutil.copytree(run.path, run.path.with_name(name.format(run.path.name)))
    for folder in (run.path.parent, run.path, run.path / "model"):
        (folder / ".DS_Store").touch()
        (folder / "._run.json").touch()
    assert tiny_study.runs == [run] == [tiny_study.train("keywords")]
    assert set(tiny_study.scores(run)["run"]) == {"keywords"}


def test_what_a_system_leaves_in_a_draft_gets_no_checksum(tmp_path):
    for name in ("weights", "._weights", ".DS_Store", "Thumbs.db"):
        (tmp_path / name).touch()
    assert list(storage.folder_digests(tmp_path)) == ["weights"]


def test_a_run_whose_weights_are_a_link_is_reused(tiny_study, tmp_path, needs_links):
    run = tiny_study.train("keywords")
    weights = run.path / "model" / "weights.safetensors"
    weights.symlink_to(weights.rename(tmp_path / "stored"))
    assert tiny_study.train("keywords") == run and weights.is_symlink()
    assert not any(path.is_symlink() for path in run.export(tmp_path / "model").iterdir())


@pytest.mark.parametrize("way", [pytest.param("link", marks=posix), ".", ".DS_Store", "lost+found"])
def test_an_export_fills_an_empty_folder_without_replacing_it(tiny_study, tmp_path, monkeypatch, way):
    folder = target = tmp_path / "empty"
    folder.mkdir()
    inode = folder.stat().st_ino
    if way == "link":
        (target := tmp_path / "link").symlink_to(folder)
    elif way == ".":
        monkeypatch.chdir(folder)
        target = Path()
    else:
        (folder / way).touch()
    run = tiny_study.train("keywords")
    assert run.export(target) == run.export(target) == target
    assert nb.load_model(folder).name == "keywords" and folder.stat().st_ino == inode
