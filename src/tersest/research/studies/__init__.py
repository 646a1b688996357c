"""The experiments that `tersest study` runs. The core imports none of them."""
