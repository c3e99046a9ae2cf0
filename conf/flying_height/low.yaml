range_m: [60, 60]
