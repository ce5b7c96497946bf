# Fu et al. (2019): a mean teacher with affine noise, at the paper's settings. docs/README.md has our choices.

# Settings. Override any of them with --name value.
dataset_dir: data
output_dir: runs/liver_mean_teacher
classes: [liver]
method: mean_teacher      # an entry of `methods`, below
unlabelled_dir: null      # videos or frames without masks
unlabelled_rate: 1.0      # frames a second taken from them
exclude: null             # a CSV of the times in those videos to keep out
labelled_fraction: 1.0
unlabelled_fraction: 1.0
patient_fraction: 1.0
fixed_pool: false         # every training frame is also unlabelled data
val_patients: null
test_patients: null
split_seed: 0
data_options: {}

max_steps: null
max_minutes: null
started: null             # when the clock started, if before now
seed: 0
device: auto
precision: auto
init: null                # an earlier run to fine-tune
resume: false
cache_dir: null
cache_gigabytes: 20

tracking_uri: null
experiment_name: monai-surg
run_name: null
parent_run_id: null
save_execute_config: false  # or `--tracking` would copy the paths into the run

height: 128
width: null               # by default the frames' aspect ratio is kept
widths: [32, 64, 128, 256, 512]
batch_size: 32
unlabelled_share: 0.5     # of a batch
balance: 0                # 0 draws frames equally often, 1 patients
learning_rate: 1.0e-4
default_steps: 10000
consistency_weight: 0.1
ramp: 0.1                 # of the budget: 1,000 of 10,000 steps
fill_holes: true
val_interval: 0.1         # of the budget
select_checkpoint: false  # the last weights are always the ones shipped

# Wiring.
config: {_target_: monai_surg.engines.RunningConfig}
bundle_root: {_target_: monai_surg.inference.stock.bundle_root}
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
  labelled_fraction: "@labelled_fraction"
  unlabelled_fraction: "@unlabelled_fraction"
  patient_fraction: "@patient_fraction"
  fixed_pool: "@fixed_pool"
  val_patients: "@val_patients"
  test_patients: "@test_patients"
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
size: {_target_: monai_surg.data.input_size, records: "$@data.labelled", height: "@height", width: "@width"}
spec: {_target_: monai_surg.inference.ModelSpec, classes: "$@data.classes", size: "$tuple(@size)", fill_holes: "@fill_holes"}

network_def: {_target_: monai_surg.networks.PyramidUNet, out_channels: "$len(@classes) + 1", widths: "@widths"}
network:
  _target_: monai_surg.engines.prepare_network
  network: "@network_def"
  device: "@torch_device"
  init: "@init"
  classes: "$@data.classes"
teacher: {_target_: monai_surg.handlers.frozen_copy, network: "@network"}
optimizer:
  _target_: torch.optim.Adam
  params: "$@network.parameters()"
  lr: "@learning_rate"
  weight_decay: 1.0e-5
  fused: true
loss: {_target_: monai_surg.losses.SoftDiceLoss}
jitter: {_target_: monai_surg.transforms.RandBrightnessContrastd, brightness: 0.1, contrast: 0.2}
noise: {_target_: monai_surg.transforms.RandAffineNoised, degrees: 10, scale: [0.9, 1.1], shift: 0.1}

methods:
  mean_teacher:
    unlabelled_share: "@unlabelled_share"
    ship: teacher
    objective:
      _target_: monai_surg.engines.MeanTeacher
      teacher: "@teacher"
      loss: "@loss"
      consistency: {_target_: monai_surg.losses.SoftDiceLoss, softmax: false}
      augmentation: "@jitter"
      noise: "@noise"
      weight: "@consistency_weight"
      ramp: "@ramp"
  supervised:
    unlabelled_share: 0
    ship: student
    objective: {_target_: monai_surg.engines.Supervised, loss: "@loss", augmentation: "@jitter"}
  supervised_affine:
    unlabelled_share: 0
    ship: student
    objective:
      _target_: monai_surg.engines.Supervised
      loss: "@loss"
      augmentation: {_target_: Compose, transforms: ["@jitter", "@noise"]}
chosen: "$@config.method(@method)"

train:
  dataset:
    _target_: monai_surg.data.CachedFrames
    data: "$@data.labelled"
    size: "@size"
    cache: "@cache"
    target: {_target_: monai_surg.data.OneHot, classes: "$@data.classes"}
  dataloader:
    _target_: monai_surg.data.StepBatches
    labelled: "@train#dataset"
    unlabelled: "@unlabelled"
    batch_size: "@batch_size"
    unlabelled_share: "$@chosen['unlabelled_share']"
    balance: "@balance"
    seed: "@seed"
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: monai_surg.handlers.EmaTeacher, student: "@network", teacher: "@teacher", ramp: "@ramp", early: 0.01, late: 0.1}
    - {_target_: monai_surg.handlers.Previews, validator: "@validate#evaluator", interval: "@val_interval"}
    - {_target_: monai_surg.handlers.Reporter, tracker: "@tracker"}
  trainer:
    _target_: monai_surg.engines.StepTrainer
    device: "@torch_device"
    network: "@network"
    teacher: "@teacher"
    optimizer: "@optimizer"
    objective: "$@chosen['objective']"
    batches: "@train#dataloader"
    budget: "@budget"
    inferer: "@train#inferer"
    train_handlers: "@train#handlers"
    max_epochs: 1

validate:
  dataset: {_target_: monai_surg.data.CachedFrames, data: "$@data.validation", size: "@size", cache: "@cache"}
  handlers: []
  evaluator:
    _target_: monai_surg.engines.Validator
    device: "@torch_device"
    dataset: "@validate#dataset"
    spec: "@spec"
    val_handlers: "@validate#handlers"

initialize: ["$@config.initialize()"]
run:
  - _target_: monai_surg.engines.run_training
    config: "@config"
    budget: "@budget"
    tracker: "@tracker"
    data: "@data"
    dataset: "@train#dataset"
    stages: ["@train#trainer"]
    validator: "@validate#evaluator"
    output: "@output"
    learns_from: ["@init"]
    ship: "$@chosen['ship']"
    score_all: true
    precision: "@precision"
training: "@run"
