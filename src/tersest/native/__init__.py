"""The commands as Python's users meet them: keywords, checked arguments, reprs, notebooks and pandas."""
