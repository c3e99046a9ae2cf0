names: [spring]
light: [seasonal_light]
