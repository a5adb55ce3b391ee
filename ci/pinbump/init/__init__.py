"""`pinbump init`: a first matrix.yaml for a project."""
