colours: [colour_response, grey]
blur_px: 0.7
noise_levels: 3
jpeg_quality: 85
