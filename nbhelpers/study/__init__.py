"""A study folder, its runs, and the tables made from them."""

from nbhelpers.study.study import Study

__all__ = ["Study"]
