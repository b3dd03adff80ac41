import io

from jupyter_client.manager import run_kernel

from nbhelpers import progress

PROBE = """
from nbhelpers import progress
items = [1, 2]
shown = progress.bar(items, "Reading")
print(progress.headless(), shown is items, list(shown))
"""


def test_outside_a_kernel_there_is_no_bar():
    items = [1, 2]
    assert progress.headless()
    assert progress.bar(items, "Reading") is items


def test_only_a_client_that_can_answer_input_gets_a_bar_and_it_is_no_widget(monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", "inherited from a JupyterLab terminal")
    with run_kernel(startup_timeout=600) as client:
        for live, expected in [(False, "True True [1, 2]"), (True, "False False [1, 2]")]:
            messages = []
            client.execute_interactive(PROBE, allow_stdin=live, output_hook=messages.append, timeout=120)
            printed = "".join(message["content"].get("text", "") for message in messages)
            assert printed.split("\r")[-1].strip() == expected and ("Reading" in printed) == live
            assert not any(message["msg_type"] in ("comm_open", "display_data") for message in messages)


def test_a_line_survives_output_in_a_code_page(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    progress.log("Łódź")
    assert stream.buffer.getvalue().strip() == b"\\u0141\xf3d\\u017a"
