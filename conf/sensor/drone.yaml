# Another colour camera.
colours: [colour_response]
blur_px: 0.7
noise_levels: 3
jpeg_quality: 85
