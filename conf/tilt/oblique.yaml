range_deg: [45, 45]
reported: true
