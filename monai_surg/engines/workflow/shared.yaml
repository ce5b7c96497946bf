# The wiring that every bundle gets when it is initialised, along with the defaults of `RunSettings`.
# A bundle replaces an entry by having one of the same name.
torch_device: {_target_: monai_surg.networks.choose_device, name: "@device"}
output: {_target_: monai_surg.engines.OutputFolder, path: "@output_dir", resume: "@resume"}
cache: {_target_: monai_surg.data.FrameCache, folder: "@cache_dir", gigabytes: "@cache_gigabytes"}
tracker:
  _target_: monai_surg.handlers.Tracker
  tracking_uri: "@tracking_uri"
  experiment_name: "@experiment_name"
  run_name: "@run_name"
  parent_run_id: "@parent_run_id"
data:
  _target_: monai_surg.data.select_data
  dataset_dir: "@dataset_dir"
  unlabelled_dir: "@unlabelled_dir"
  unlabelled_rate: "@unlabelled_rate"
  exclude: "@exclude"
  classes: "@classes"
  merged: "@merged"
  labelled_fraction: "@labelled_fraction"
  unlabelled_fraction: "@unlabelled_fraction"
  patient_fraction: "@patient_fraction"
  fixed_pool: "@fixed_pool"
  val_patients: "@val_patients"
  test_patients: "@test_patients"
  all_patients: "@all_patients"
  seed: "@seed"
  split_seed: "@split_seed"
  options: "@data_options"
unlabelled:
  _target_: monai_surg.data.CachedFrames
  data: "$@data.unlabelled"
  size: "@size"
  cache: "@cache"
  guard: "$@data.refuse_copy"
budget:
  _target_: monai_surg.engines.Budget
  max_steps: "@max_steps"
  max_minutes: "@max_minutes"
  default_steps: "@default_steps"
  started: "@started"
