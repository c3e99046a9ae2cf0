colours: []
blur_px: 0
noise_levels: 0
jpeg_quality: null
