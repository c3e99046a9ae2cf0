"""Sources of training imagery. Each is a function that returns sites."""
