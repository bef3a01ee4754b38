"""Logic-gate students: layers, training and hardening to a circuit. Torch is imported only to train a network."""

from tymbal.lgn.distillation import distill
from tymbal.lgn.settings import Student

__all__ = ["Student", "distill"]
