"""Batches of training pairs, cut from imagery that is held on the training device."""
