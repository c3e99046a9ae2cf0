# One is drawn at random for each frame.
names: [spring, autumn, winter]
light: [seasonal_light]
