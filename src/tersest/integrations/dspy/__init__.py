"""A DSPy optimiser that shrinks a compiled program's instructions and demos. It needs the dspy extra."""

from tersest.integrations.dspy.optimiser import PredictorSaving, Shrink, ShrinkReport

__all__ = ["PredictorSaving", "Shrink", "ShrinkReport"]
