# S2Looking: ROOT/{train,val,test}/{Image1,Image2}.
root: ???
sources:
  s2looking:
    weight: 1
    sites:
      _target_: geoloc.training.data.change_detection.list_s2looking_sites
      root: ${data.root}
