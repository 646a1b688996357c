"""Stored results as one offline HTML page, or as CSV."""

from tersest.page.render import render_page
from tersest.page.sheet import write_csv

__all__ = ["render_page", "write_csv"]
