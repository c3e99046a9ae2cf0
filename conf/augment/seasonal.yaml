# Each image of a pair gets its own season, illumination and sensor. The effects apply in this order, with probability p.
defaults:
  - geometric
  - _self_

appearance:
  regrowth: {p: 0.4}
  crop_change: {p: 0.3}
  leaf_off: {p: 0.2}
  repaint: {p: 0.15}
  clutter: {p: 0.15}
  flood: {p: 0.05}
  snow: {p: 0.12}
  lean: {p: 0.3}
  leaning_walls: {p: 0.12}
  seasonal_light: {p: 0.3}
  cloud_shadows: {p: 0.08}
  haze: {p: 0.18}
  random_network: {p: 0.15}
  false_colour: {p: 0.02}
  single_band: {p: 0.04}
  inverted: {p: 0.01}
  stretched_distance: {p: 0.15}
  colour_response: {p: 0.8}
  grey: {p: 0.03}
  resolution: {p: 0.15, scale_range: [0.4, 0.9]}
  blur: {p: 0.2, sigma_limit: [0.4, 1.3]}
  sharpen: {p: 0.15}
  noise: {p: 0.25, std_range: [0.004, 0.025]}
  jpeg: {p: 0.2, quality_range: [35, 90]}
