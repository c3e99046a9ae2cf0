"""The inputs of an evaluation: maps, and frames whose true positions are known."""
