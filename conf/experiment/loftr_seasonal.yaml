# @package _global_
# The default matcher's fine stage, on dated pairs under random homographies.
defaults:
  - override /task: matcher

augment:
  geometry:  # what remains after the coarse stage has aligned the view
    turn_deg: 2
    scale: 0.03
    perspective: 0.02
    positive_px: 144
    shift_px: 16
  appearance:  # these move pixels, which would blur the fine stage's labels
    lean: null
    leaning_walls: null
    regrowth: {p: 0.15}
