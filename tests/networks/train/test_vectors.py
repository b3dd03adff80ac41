import gzip

import numpy as np
import pytest
from gensim.models import KeyedVectors

import nbhelpers as nb
from nbhelpers.networks.train.vectors import read_vectors, standardise, whiten, word2vec

WORDS = ["lung", "µm", "other", "colon"]
FORMS = ["vectors.txt", "vectors.vec.bin", "vectors.txt.gz", "vectors.bin.gz"]


def written(path):
    vectors = KeyedVectors(3)
    vectors.add_vectors(WORDS, np.random.default_rng(0).normal(size=(4, 3)))
    # Binary values may hold the bytes of a space or a line break.
    vectors.vectors[0, 0] = np.frombuffer(b" \n \x3f", "<f4")[0]
    vectors.save_word2vec_format(str(path), binary=".bin" in path.name)
    return vectors


@pytest.mark.parametrize("name", FORMS)
def test_a_file_gives_the_vocabulary_s_rows_only(tmp_path, name):
    vectors = written(tmp_path / name)
    found = read_vectors(tmp_path / name, ["colon", "absent", "µm", "lung"])
    np.testing.assert_array_equal(found[[2, 4, 5]], vectors[["colon", "µm", "lung"]])
    assert found.shape == (6, 3)
    assert not found[[0, 1, 3]].any()


def test_line_ends_of_windows_and_of_the_original_tool_are_read(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"2 2\r\nlung 1 2 \r\ncolon 3 4 \r\n\r\n")
    lung, colon = np.array([[1, 2], [3, 4]], "<f4")
    (tmp_path / "a.bin").write_bytes(b"2 2\nlung " + lung.tobytes() + b"\ncolon " + colon.tobytes() + b"\n")
    for name in ("a.txt", "a.bin"):
        assert read_vectors(tmp_path / name, ["lung", "colon"])[2:].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("name", FORMS)
def test_a_file_that_was_cut_short_is_refused(tmp_path, name):
    written(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for length in (0, 2, len(whole) // 2, len(whole) - (20 if name.endswith("txt") else 2)):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(nb.InputError, match="not a whole word2vec file"):
            read_vectors(tmp_path / name, WORDS)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("no-header.txt", b"lung 1 2\ncolon 3 4\n"),
        ("not-a-number.txt", b"1 2\nlung nan 2\n"),
        ("text.bin", b"2 2\nlung 0.123456 0.123456\ncolon 0.123456 0.123456\n"),
        ("plain.gz", b"1 2\nlung 1 2\n"),
        ("garbled.gz", gzip.compress(b"1 2\nlung 1 2\n")[:10] + b"\xff" * 20),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_refused(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(nb.InputError, match="not a whole word2vec file"):
        read_vectors(tmp_path / name, WORDS)


def test_a_file_without_our_words_is_refused(tmp_path):
    written(tmp_path / "vectors.txt")
    with pytest.raises(nb.InputError, match="none of this corpus's words"):
        read_vectors(tmp_path / "vectors.txt", ["LUNG"])


def test_a_run_starts_from_the_file_as_it_is_now(tiny_study, tmp_path):
    file, starts = tmp_path / "vectors.txt", []
    for contents in ("2 2\nlung 1 1\ncolon 3 3\n", "2 2\nlung 3.0 3\ncolon 1 1\n"):
        file.write_text(contents, encoding="utf-8")
        run = tiny_study.train("cnn", word_vectors=file, learning_rate=1e-9, min_documents=2)
        model = nb.load_model(run.path).classifier
        starts += (
            model.networks[0].body.embedding.table.weight[model.reader.tokenize(["lung"])[0][0]].tolist()
        )
    assert starts == pytest.approx([-0.4, -0.4, 0.4, 0.4])


def test_a_word_after_the_first_10_500_is_trained():
    head = np.arange(10_500) % 3500 + 2  # each too rare for gensim to skip, which would shorten the text
    tailword = 3502
    document = np.concatenate([head, [2, tailword, 3] * 5])
    once, twice = (word2vec([document], 3503, size=8, passes=passes)[tailword] for passes in (1, 2))
    assert not np.array_equal(once, twice)  # untrained, both would be the same starting value


def test_vectors_are_centred_and_scaled_and_padding_is_zero():
    vectors = np.random.default_rng(0).normal(5, 3, (50, 4)).astype(np.float32)
    vectors[:2] = 0
    result = standardise(vectors, 0.4)
    np.testing.assert_allclose(result[2:].mean(0), 0, atol=1e-5)
    assert result[2:].std() == pytest.approx(0.4)
    assert result.any(1).tolist() == [False] + [True] * 49


def test_whitening_parts_words_that_lay_along_one_direction():
    rng = np.random.default_rng(0)
    alike = (rng.normal(size=(200, 1)) + 0.01 * rng.normal(size=(200, 16))).astype(np.float32)
    alike[:2] = 0
    white = whiten(alike)
    spread = np.linalg.svd(white, compute_uv=False)
    assert spread[0] < 1.3 * spread[-1] and not white[:2].any()
    np.testing.assert_allclose(np.linalg.norm(white[2:], axis=1), 1, rtol=1e-5)
    assert all(np.isfinite(whiten(alike[:rows])).all() for rows in (2, 3, 5))


def test_capitals_stand_in_where_a_file_lacks_the_word_in_lower_case(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("5 1\nLung 1\nLUNG 2\nColon 3\ncolon 4\nÖdem 5\n", encoding="utf-8")
    found = read_vectors(tmp_path / "a.txt", ["lung", "colon", "ödem", "skin"])
    assert found[2:, 0].tolist() == [1, 4, 5, 0]
    assert "3 of this corpus's 4 words" in capsys.readouterr().out
