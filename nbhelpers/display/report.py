"""Show results in a notebook, and keep them for one HTML file that needs no code, script or network."""

from base64 import b64encode
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import mistune
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from nbhelpers.storage import StrPath, staged

_html = mistune.create_markdown(escape=True)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 64rem;
        margin: 2rem auto; padding: 0 1rem }}
p {{ max-width: 48rem }}
h2 {{ margin-top: 2.2rem; font-size: 1.25rem }}
div {{ overflow-x: auto }}
table {{ border-collapse: collapse; margin: 1rem 0; font-size: 13px; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25rem .5rem; border-bottom: 1px solid #ddd; text-align: right; vertical-align: top }}
td {{ white-space: nowrap }}
thead th {{ vertical-align: bottom }}
tbody th {{ text-align: left; font-weight: 600 }}
code {{ font: inherit; font-weight: 600 }}
img {{ max-width: 100% }}
summary {{ cursor: pointer }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


class Report:
    """A self-contained HTML page. Each method but `section` and `save` also displays what it adds.

    Args:
        title: The page's title.

    Example:
        >>> report = nb.Report("Our models")
    """

    def __init__(self, title: str) -> None:
        self.title = title
        self._sections: dict[str, list[str]] = {"": []}
        self._parts = self._sections[""]

    def section(self, heading: str, note: str = "") -> None:
        """Start a section afresh.

        Args:
            heading: Its heading. "" is the top of the page, so a summary can be written last.
            note: Markdown for readers who lack the notebook's prose.

        Example:
            >>> report.section("Scores", "On the test reports.")
        """
        self._parts = self._sections[heading] = [f"<h2>{escape(heading)}</h2>"] if heading else []
        self._parts.append(str(_html(note)))

    def say(self, markdown: str) -> None:
        """Add a sentence.

        Args:
            markdown: The sentence. Pass users' names through `chapter.quote`.

        Example:
            >>> report.say(f"There are {len(study.runs)} runs.")
        """
        self._add(str(_html(markdown)), {"text/markdown": markdown})

    def table(self, table: pd.DataFrame, *, folded: str | None = None) -> None:
        """Add a table, in full.

        Args:
            table: The table.
            folded: A caption under which it stays closed until it is clicked.

        Example:
            >>> report.table(study.scores(), folded="Every score")
        """
        with pd.option_context("display.max_colwidth", None):
            html = table.to_html(border=0, na_rep="–", float_format="{:.3f}".format, classes="tex2jax_ignore")
        html = "<div>" + "".join(line.strip() for line in html.split("\n")) + "</div>"
        if folded:
            html = f'<details class="tex2jax_ignore"><summary>{escape(folded)}</summary>{html}</details>'
        self._add(html, {"text/html": html})

    def figure(self, figure: Figure) -> None:
        """Add a matplotlib figure, and close it.

        Args:
            figure: The figure. Its title describes it to those who cannot see it.

        Example:
            >>> report.figure(plots.intervals(study.scores()))
        """
        image = BytesIO()
        figure.savefig(image, format="png")
        plt.close(figure)
        data = b64encode(image.getvalue()).decode()
        title = figure.get_suptitle()
        html = f'<div><img alt="{escape(title)}" src="data:image/png;base64,{data}"></div>'
        self._add(html, {"image/png": data, "text/plain": title})

    def save(self, path: StrPath) -> None:
        """Write the page.

        Args:
            path: The file, which is replaced if it exists.

        Example:
            >>> report.save("models.html")
        """
        body = "\n".join(part for parts in self._sections.values() for part in parts)
        with staged(Path(path).expanduser()) as draft:
            draft.write_text(_PAGE.format(title=escape(self.title), body=body), encoding="utf-8")

    def _add(self, html: str, shown: dict[str, Any]) -> None:
        self._parts.append(html)
        display(shown, raw=True)
