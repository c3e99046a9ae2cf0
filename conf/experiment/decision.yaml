# @package _global_
# Trains nothing: it fits the acceptance model for decision.encoder, or else for decision.matcher.
job: geoloc.training.acceptance.job.refit_acceptance
