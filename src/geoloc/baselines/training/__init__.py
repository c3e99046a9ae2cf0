"""Training the networks of the baselines that have their own."""
