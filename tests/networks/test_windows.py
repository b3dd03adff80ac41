from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbhelpers as nb
from nbhelpers.model.pieces import Pieces
from nbhelpers.networks.readers import PieceReader

quick = settings(derandomize=True, max_examples=50, deadline=None)


@pytest.mark.parametrize(("length", "sizes"), [(510, [510]), (511, [510, 1]), (1021, [510, 510, 1])])
def test_a_window_holds_510_pieces(length, sizes):
    assert [len(window) for window in nb.windows(length)] == sizes


@quick
@given(length=st.integers(1, 3000), size=st.integers(1, 600))
def test_every_piece_lands_in_exactly_one_window(length, size):
    windows = nb.windows(length, size=size, limit=0)
    assert np.concatenate(windows).tolist() == list(range(length))
    assert all(0 < len(window) <= size for window in windows)


@quick
@given(length=st.integers(1, 300), step=st.integers(1, 20), overlap=st.integers(0, 20))
def test_overlapping_windows_cover_all_and_each_adds_something(length, step, overlap):
    windows = nb.windows(length, size=step + overlap, overlap=overlap, limit=0)
    assert set(np.concatenate(windows)) == set(range(length))
    assert all(len(set(a) & set(b)) == overlap < len(b) for a, b in pairwise(windows))


def test_truncation_keeps_what_miller_kept():
    kept = {keep: np.concatenate(nb.windows(6000, keep=keep)).tolist() for keep in ("first", "last", "all")}
    assert kept == {"first": [*range(510)], "last": [*range(5490, 6000)], "all": [*range(5100)]}
    assert nb.windows(1000, keep="first-last")[0].tolist() == [*range(128), *range(618, 1000)]


def test_an_overlap_as_long_as_the_window_is_refused():
    with pytest.raises(nb.InputError, match="from 0 to 509"):
        nb.windows(1000, overlap=510)


@pytest.fixture(scope="module")
def reader(tiny_encoder):
    return PieceReader(Pieces.of(tiny_encoder), keep="all", window=7, overlap=0, limit=0)


@quick
@given(lengths=st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_a_batch_holds_each_piece_once_and_gives_it_back_to_its_document(reader, lengths):
    documents = [100 * (number + 1) + np.arange(length) for number, length in enumerate(lengths)]
    batch = reader.collate(documents)
    windows = [window.tolist() for window in batch.ids.split(batch.lengths)]
    assert {(window[0], window[-1]) for window in windows} == {(reader.pieces.opening, reader.pieces.closing)}
    assert len(batch.ids) == sum(lengths) + 2 * len(windows)
    assert batch.sizes == lengths
    for document, places, numbers in zip(documents, batch.piece_index, batch.window_index, strict=True):
        assert batch.ids[places[places > 0] - 1].tolist() == document.tolist()
        assert [piece for n in numbers[numbers > 0] for piece in windows[n - 1][1:-1]] == document.tolist()
