# Your own function that returns sites: data.function=my_data:survey_sites +data.arguments.root=DIR.
function: ???
arguments: {}
sources:
  plugin:
    weight: 1
    sites:
      _target_: geoloc.training.data.plugin.load_plugin_sites
      function: ${data.function}
      arguments: ${data.arguments}
