# A cheap camera, over a video link.
colours: [colour_response]
blur_px: 2
noise_levels: 8
jpeg_quality: 30
