"""The constructions of "On the Capability and Limitation of Hard Prompt". The core imports none of them."""
