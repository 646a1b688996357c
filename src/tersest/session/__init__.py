"""What every command shares: its models, limits, identity, store, progress, signals and workers."""
