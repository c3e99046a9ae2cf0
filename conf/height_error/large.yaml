share: 0.3  # the maximum error, as a fraction of the height
