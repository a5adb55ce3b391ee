"""Find out whether it is safe to move a project's PyTorch pin."""

__version__ = "0.2.0"
