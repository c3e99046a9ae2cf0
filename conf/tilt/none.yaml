range_deg: [0, 0]  # from straight down
reported: true
