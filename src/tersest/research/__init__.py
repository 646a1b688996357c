"""Experiments, the papers' constructions and `bench`. The product imports none of it."""
