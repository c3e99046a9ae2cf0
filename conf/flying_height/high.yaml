range_m: [300, 300]
