# @package _global_
# UAV-VisLoc in its published layout. `root` is the whole dataset, one flight's directory, or a list of those.
dataset: geoloc.evaluation.benchmarks.uav_visloc:read_flights
