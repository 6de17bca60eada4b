"""Statistical inference: estimates with their errors, tests and intervals."""

from .estimation import infer
from .result import Inference

__all__ = ["Inference", "infer"]
