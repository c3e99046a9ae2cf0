# Colour infrared, guessed from how green the ground is. It is not thermal.
colours: [false_colour]
blur_px: 0.7
noise_levels: 3
jpeg_quality: 85
