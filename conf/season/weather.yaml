names: [same]
light: [cloud_shadows, haze]
