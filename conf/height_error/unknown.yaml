share: null  # not reported
