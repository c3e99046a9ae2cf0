range_m: [150, 150]
