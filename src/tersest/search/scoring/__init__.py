"""How close a prompt comes to a target. A score only ranks, and no claim rests on one."""
