"""`python -m nbhelpers`, for machines that block launchers."""

import sys

from nbhelpers.cli import main

sys.exit(main())
