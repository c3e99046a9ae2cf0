# @package _global_
# University-1652's two retrieval tasks, drone to satellite and satellite to drone. `root` holds test/.
job: geoloc.evaluation.benchmarks.university1652.run_benchmark
university1652:
  size_px: 192  # each image is resized to this square
  headings: 12  # the satellite image is rotated to each, because drone images have no heading
  pooled_cells: 4  # a descriptor is pooled on a grid with this many bins per side
