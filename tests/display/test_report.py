import pandas as pd
from matplotlib.figure import Figure

import nbhelpers as nb
from nbhelpers import chapter


def saved(report, folder):
    report.save(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def test_users_names_stay_text_everywhere(tmp_path):
    name = '<i>"x" & `y`</i>'
    report, figure = nb.Report(name), Figure(figsize=(1, 1))
    figure.suptitle(name)
    report.section(name, name)
    report.say(f"**Use** {chapter.quote(name)}")
    report.table(pd.DataFrame({name: [name]}, [name]), folded=name)
    report.figure(figure)
    page = saved(report, tmp_path)
    assert "<i>" not in page
    assert page.count("&lt;i&gt;") == 10
    assert "<strong>Use</strong>" in page
    assert 'src="data:image/png;base64,iVBOR' in page


def test_a_section_run_again_is_replaced_and_the_summary_comes_first(tmp_path):
    report = nb.Report("Title")
    for heading, sentence in [("A", "stale"), ("B", "third"), ("A", "second"), ("", "first")]:
        report.section(heading)
        report.say(sentence)
    page = saved(report, tmp_path)
    assert "stale" not in page
    assert page.index("first") < page.index("second") < page.index("third")
