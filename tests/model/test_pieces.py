from hypothesis import example, given, settings
from hypothesis import strategies as st

from nbhelpers.model.pieces import Pieces


def test_splitting_each_word_once_gives_the_tokenizers_own_ids(tiny_encoder):
    pieces = Pieces.of(str(tiny_encoder))

    @settings(derandomize=True, max_examples=200, deadline=None)
    @given(st.lists(st.text("ab lung,.2\x1c\n\t\xa0é\u0301Σ中[SEP]", max_size=30), max_size=4))
    @example(["", " ", "lung  lung [SEP] " + "a" * 120])
    def check(texts):
        expected = [pieces.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        assert [ids.tolist() for ids in pieces.ids(texts)] == expected

    check()
