# As in the paper: the frame shows the map's own day.
names: [same]
light: []
