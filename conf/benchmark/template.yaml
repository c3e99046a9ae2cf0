# @package _global_
# Method D's task: find a rotated, scaled and sheared template in a larger image.
job: geoloc.evaluation.benchmarks.template_task.run_benchmark
methods: [ms_fpm, im_tl]
template:
  scenes: 20
  per_scene: 10
  sites: "*"  # where `area` is a directory of SITE/DATE.jpg, a pattern for the sites to use
