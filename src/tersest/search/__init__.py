"""Strategies propose, the sweep exhausts, and one ledger decides."""
