# @package _global_
# The imagery of the training recipes. docs/model-card.md says where it comes from.
defaults:
  - /manifest: aerial

data:
  root: ???
  sources:
    california:
      weight: 0.32
      sites: {_target_: geoloc.training.data.folder.folder_sites, root: "${data.root}/naip-california", resolution_m: 0.6}
    iowa:
      weight: 0.06
      sites: {_target_: geoloc.training.data.folder.folder_sites, root: "${data.root}/naip-iowa", resolution_m: 1.0}
    wajima:
      weight: 0.05
      sites: {_target_: geoloc.training.data.squares.cut_square_sites, root: "${data.root}/dates/wajima", resolution_m: 0.47}
    dakota:
      weight: 0.025
      sites: {_target_: geoloc.training.data.squares.cut_square_sites, root: "${data.root}/dates/dakota", resolution_m: 5, size_px: 232}
    birgisch:
      weight: 0.025
      sites: {_target_: geoloc.training.data.maps.map_sites, dates: ["${data.root}/maps/birgisch.tif"], size_px: 384}
    ftan:
      weight: 0.025
      sites: {_target_: geoloc.training.data.maps.map_sites, dates: ["${data.root}/maps/ftan.tif"], size_px: 384}
    lapunt:
      weight: 0.025
      sites: {_target_: geoloc.training.data.maps.map_sites, dates: ["${data.root}/maps/lapunt.tif"], size_px: 384}
    namie:
      weight: 0.03
      sites: {_target_: geoloc.training.data.maps.map_sites, dates: ["${data.root}/maps/namie.tif"], size_px: 384}
    banepa:
      weight: 0.03
      sites: {_target_: geoloc.training.data.maps.map_sites, dates: ["${data.root}/maps/banepa.tif"], size_px: 384}
    pardubice:
      weight: 0.14
      sites: {_target_: geoloc.training.data.folder.folder_sites, root: "${data.root}/sites/pardubice", resolution_m: 0.59}
    massachusetts:
      weight: 0.14
      sites: {_target_: geoloc.training.data.folder.folder_sites, root: "${data.root}/sites/massachusetts", resolution_m: 1.0}
    dubai:
      weight: 0.05
      sites: {_target_: geoloc.training.data.folder.folder_sites, root: "${data.root}/sites/dubai", resolution_m: 1.4}
    south_tyrol:
      weight: 0.025
      sites: {_target_: geoloc.training.data.folder.folder_sites, root: "${data.root}/sites/south-tyrol", resolution_m: 0.46}
    swiss:
      weight: 0.015
      sites: {_target_: geoloc.training.data.folder.folder_sites, root: "${data.root}/sites/swiss-more", resolution_m: 0.41}
    generated:
      weight: 0.04
      sites: {_target_: geoloc.training.data.generated.generate_sites, count: 100}
split:
  validation: ["chico_*[02468]", "wajima_*_004"]
  test: ["chico_*[13579]"]
  exclude: ["chico_*"]
