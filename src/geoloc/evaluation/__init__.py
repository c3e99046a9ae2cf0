"""Evaluation of localisation methods: build scenes, predict, store the predictions, score them, and report."""
