"""Training: Hydra configs over PyTorch Lightning."""

import os

# albumentations asks PyPI for updates on import unless told not to.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
