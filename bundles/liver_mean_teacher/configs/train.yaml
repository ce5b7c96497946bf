# Fu et al. (2019): a mean teacher with affine noise, at the paper's settings. docs/README.md has our choices.

# Settings. Override any with --name value. `monai-surg settings` lists those that every bundle has besides, such as
# unlabelled_dir, max_minutes and seed.
dataset_dir: data
output_dir: runs/liver_mean_teacher
classes: [liver]
method: mean_teacher      # an entry of `methods`, below
device: auto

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

# Wiring. `config.initialize()` adds what all bundles share: data, unlabelled, cache, budget, tracker, output, torch_device.
config: {_target_: monai_surg.engines.RunningConfig}
bundle_root: {_target_: monai_surg.inference.stock.bundle_root}
save_execute_config: false  # or `--tracking` would copy the paths into the run

size: {_target_: monai_surg.data.input_size, records: "$@data.labelled", height: "@height", width: "@width"}
spec: {_target_: monai_surg.inference.ModelSpec, classes: "$@data.classes", size: "$tuple(@size)", fill_holes: "@fill_holes"}
target: {_target_: monai_surg.data.OneHot, classes: "$@data.classes"}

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
noise: {_target_: monai_surg.transforms.RandAffineNoised, keys: [image, label], degrees: 10, scale: [0.9, 1.1], shift: 0.1}

methods:
  mean_teacher:
    unlabelled_share: "@unlabelled_share"
    ship: teacher
    model: "@teacher"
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
    model: "@network"
    objective: {_target_: monai_surg.engines.Supervised, loss: "@loss", augmentation: "@jitter"}
  supervised_affine:
    unlabelled_share: 0
    ship: student
    model: "@network"
    objective:
      _target_: monai_surg.engines.Supervised
      loss: "@loss"
      augmentation: {_target_: Compose, transforms: ["@jitter", "@noise"]}
chosen: "$@config.method(@method)"

train:
  dataset: {_target_: monai_surg.data.CachedFrames, data: "$@data.labelled", size: "@size", cache: "@cache", target: "@target"}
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
    - _target_: monai_surg.handlers.KeepLowestLoss
      _disabled_: "$not @select_checkpoint"
      network: "$@chosen['model']"
      dataset: "@validate#dataset"
      loss: "@loss"
      interval: "@val_interval"
      seconds: "$@budget.part(0.01)"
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
  dataset: {_target_: monai_surg.data.CachedFrames, data: "$@data.validation", size: "@size", cache: "@cache", target: "@target"}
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
    selected_on_validation: "@select_checkpoint"
training: "@run"
