# S2Looking, LEVIR-CD+ and xView2 together. Override a dataset's own key where it lies elsewhere.
root: ???
s2looking: ${data.root}/S2Looking
levir_cd_plus: ${data.root}  # the directory that holds LEVIR-CD+/
xview2: ${data.root}/xView2
sources:
  s2looking:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_s2looking_sites
      root: ${data.s2looking}
  levir_cd_plus:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_levir_cd_plus_sites
      root: ${data.levir_cd_plus}
  xview2:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_xview2_sites
      root: ${data.xview2}
