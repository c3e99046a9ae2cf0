"""Published benchmarks, selected with `benchmark=NAME`."""
