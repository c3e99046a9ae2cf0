# As in the paper.
range_deg: [0, 0]
error_deg: 0
