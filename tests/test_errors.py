from nbhelpers.errors import unknown


def test_thousands_of_choices_give_the_nearest_and_a_short_list():
    message = str(unknown("label", "c6918", [f"C{number}" for number in range(6919)]))
    assert "Did you mean 'C6918'?" in message
    assert message.endswith("C59 and 6,859 more.")
