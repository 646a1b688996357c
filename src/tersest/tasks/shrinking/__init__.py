"""The search of `shrink`."""
