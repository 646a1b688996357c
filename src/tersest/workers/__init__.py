"""Other processes that do a run's work: on this machine, or on a Ray cluster."""
