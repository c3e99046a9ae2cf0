"""The torch networks and their pretrained weights."""
