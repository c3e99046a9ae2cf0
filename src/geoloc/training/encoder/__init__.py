"""Training of the encoder: its task, losses and validation metric."""
