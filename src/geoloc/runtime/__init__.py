"""Network inference, weights files and parallel execution."""
