share: 0.1  # the maximum error, as a fraction of the height
