defaults:
  - _self_
  - season: same
  - sensor: same
  - heading: known
  - tilt: none
  - height_error: none
  - flying_height: paper
  - logger: csv
  - benchmark: null

job: geoloc.evaluation.run.run_evaluation
seed: 0  # of the generated landscape and the simulated frames
methods: [geoloc]  # also geoloc+MATCHER, and a baseline's name; MATCHER and baseline may be module:Class

# A value and not a group, because Hydra accepts no number as a group's option.
altitude: all  # or 500, or [500,5000], or `map` for the whole area at its own resolution
area: null  # a map; without one, the generated landscape
query_area: null  # other imagery of that area, from which the frames are simulated
map_resolution_m: null  # coarsens the map to this, and not the frames
generated_resolution_m: 1.0  # a finer one takes much longer to render and index

flight: null  # a directory with map.tif, frames/ and, optionally, telemetry.csv, truth.csv and dem.tif; or a list of them
dataset: null  # module:function, which reads flights in another layout
root: null  # the directory that `dataset` or `benchmark` reads, or a list of them
index: null  # a built index of the map, for a single flight
adjust: true  # whether each geoloc method also locates a flight's frames together, as `METHOD adjusted`

frames: null  # 100 per altitude, or 30 on the generated landscape, or all of a flight; fewer are spaced evenly
baseline_frames: null  # a smaller count for the baselines, which are slow
off_map_frames: null  # frames from outside each altitude's map, which should all be refused; a tenth of `frames`
frame_px: [640, 360]  # the simulated camera
hfov_deg: 60

encoder: null  # a file, `shipped`, or a list of them to compare
matcher_weights: null  # the pretrained weights by default; a file, or {loftr:FILE,superglue:FILE}
crs: null  # as --crs of `geoloc index build`, for maps that state none
map_accuracy_m: null  # as --map-accuracy of `geoloc index build`
device: auto  # or cpu, cuda or cuda:N, for every method that has a network
cache: null  # a directory that keeps indexes between runs, keyed by imagery, window, encoder and version

wrong_fix_m: null  # a fix is right within 30 m and wrong beyond 60 m; a value replaces both limits
risk_map: true  # whether to write risk.tif

hydra:
  run:
    dir: outputs/evaluate/${now:%Y-%m-%d_%H-%M-%S}
  job_logging:
    root: {level: WARNING}  # FAISS logs its import at level INFO
