# The generated landscape in its four seasons. It needs no files, and is no substitute for real imagery.
count: 160
sources:
  generated:
    weight: 1
    sites:
      _target_: geoloc.training.data.generated.generate_sites
      count: ${data.count}
