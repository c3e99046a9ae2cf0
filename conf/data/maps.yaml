# Georeferenced maps of one area, one per date: data.dates=[2020.tif,2023.tif].
dates: ???
resolution_m: 0.6
size_px: 256
crs: null  # for a map that does not state its own
sources:
  maps:
    weight: 1
    sites:
      _target_: geoloc.training.data.maps.map_sites
      dates: ${data.dates}
      resolution_m: ${data.resolution_m}
      size_px: ${data.size_px}
      crs: ${data.crs}
