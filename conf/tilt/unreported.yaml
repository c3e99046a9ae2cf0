# A camera with no gimbal.
range_deg: [0, 15]
reported: false
