range_deg: [15, 30]
reported: true
