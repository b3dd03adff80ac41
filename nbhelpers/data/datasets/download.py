"""Files of open datasets: use the user's copy, or download one."""

import csv
from functools import partial
from pathlib import Path
from typing import Any

import pooch

from nbhelpers.errors import InputError
from nbhelpers.storage import reading, staged

USER_AGENT = "nbhelpers (a study of clinical document classification)"  # Zenodo may refuse a library's own
# Tab-separated text, in which a quote is a character and "NA" a value.
TSV: dict[str, Any] = {"sep": "\t", "dtype": str, "keep_default_na": False, "quoting": csv.QUOTE_NONE}
as_published = partial(
    reading, remedy="It is not the published file ({cause}). Delete it to download it again."
)


def fetch(path: Path, *, url: str, sha256: str | None) -> Path:
    """Download `url` to `path` unless a file is there, and return `path`.

    A file that is already there is the user's: it is neither hashed nor replaced, and nothing is written.
    """
    if path.is_file():
        return path
    try:
        with staged(path) as draft:  # pooch alone would leave the file private, whatever the umask
            downloader = pooch.HTTPDownloader(headers={"User-Agent": USER_AGENT})
            pooch.retrieve(url, known_hash=sha256, fname=draft.name, path=draft.parent, downloader=downloader)
    except (OSError, ValueError) as error:  # network errors are OSErrors; a wrong hash is a ValueError
        raise InputError(
            f"{path.name} is not in {path.parent} and could not be downloaded. "
            f"Fetch it from {url} and put it in that folder. Cause: {error}"
        ) from error
    return path
