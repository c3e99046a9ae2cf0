names: [winter]
light: [seasonal_light]
