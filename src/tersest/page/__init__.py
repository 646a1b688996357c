"""Stored results as one offline HTML page, or as CSV."""

from tersest.page.csv_file import write_csv, write_lengths
from tersest.page.render import render_page, render_study, render_tasks

__all__ = ["render_page", "render_study", "render_tasks", "write_csv", "write_lengths"]
