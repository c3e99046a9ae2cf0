# A directory of sites with one aligned image per date: ROOT/SITE/DATE.jpg.
root: ???
resolution_m: ???  # plain images do not say how large their pixels are
sources:
  folder:
    weight: 1
    sites:
      _target_: geoloc.training.data.folder.folder_sites
      root: ${data.root}
      resolution_m: ${data.resolution_m}
