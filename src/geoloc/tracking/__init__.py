"""Tracks a flight by fusing visual odometry with map fixes."""
