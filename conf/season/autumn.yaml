names: [autumn]
light: [seasonal_light]
