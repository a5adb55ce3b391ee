"""The built-in models. Each is a function that returns an Example, and its name is its test id."""
