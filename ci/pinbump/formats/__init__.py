"""What a project declares and locks, in the file formats of its tools. No network."""
