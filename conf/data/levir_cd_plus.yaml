# LEVIR-CD+: ROOT/LEVIR-CD+/{train,test}/{A,B}.
root: ???
sources:
  levir_cd_plus:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_levir_cd_plus_sites
      root: ${data.root}
