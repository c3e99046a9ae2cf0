# LEVIR-CD: ROOT/{A,B,label}. LEVIR-CD+ contains it, so do not mix the two.
root: ???
sources:
  levir_cd:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_levir_cd_sites
      root: ${data.root}
