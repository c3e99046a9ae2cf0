# xView2: ROOT/{train,test}/{images,targets}.
root: ???
sources:
  xview2:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_xview2_sites
      root: ${data.root}
