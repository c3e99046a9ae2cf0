"""The recipe that trains a full set of weights from ImageNet."""
