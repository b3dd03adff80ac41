"""A file of reports in, their codes out."""

from nbhelpers.coding.batch import code_file

__all__ = ["code_file"]
