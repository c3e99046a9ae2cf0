share: 0
