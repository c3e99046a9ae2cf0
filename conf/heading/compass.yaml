range_deg: [0, 360]
error_deg: 30  # the maximum absolute error
