# OSCD: ROOT holds its three 'Onera Satellite Change Detection dataset' directories. Its pixels are 10 m wide.
root: ???
sources:
  oscd:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_oscd_sites
      root: ${data.root}
