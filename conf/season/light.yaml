# The sun of another date and hour, with its shadows.
names: [same]
light: [seasonal_light]
