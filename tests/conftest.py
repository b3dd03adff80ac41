import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of open datasets, laid out as data/README.md describes."""
    folder = os.environ.get("NBHELPERS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set NBHELPERS_TEST_DATA to the folder of open datasets")
    return Path(folder)
