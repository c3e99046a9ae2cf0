range_m: [50, 300]
