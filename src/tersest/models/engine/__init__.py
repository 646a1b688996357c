"""The fast path: many short sequences that share prefixes and mostly fail at once."""
