# The recommended recipe: a pretrained encoder, and weak-to-strong consistency on unlabelled frames.

# Settings. Override any of them with --name value.
dataset_dir: data
output_dir: runs/surgical_anatomy
classes: null             # by default all that the training masks show
method: consistency       # or supervised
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

# Where these are null, the recipe chooses them from the data and the device.
encoder: null             # a timm name
weights: null             # a hub name, a file, or none
depth: null               # how many of a transformer's blocks to keep
height: null
width: null
window: null              # the share of a frame's height and width that a step learns from
whole_frames: null        # the share of the budget, at its end, that learns from whole frames instead
second_view: null         # the scale of a mirrored view that prediction averages with; 0 for none
decoder_width: null
batch_size: null          # labelled frames in a step
frozen: null              # the share of a transformer's blocks that do not learn
encoder_rate: null
rarity: null              # the power of a class's rarity that weights its pixels
light: null               # the strength of the changes of light and colour
cutmix: null              # its probability

learning_rate: 2.0e-3     # the decoder's
balance: 0.5              # 0 draws frames equally often, 1 patients
confidence: 0.9
passes: 15                # over the labelled frames, before unlabelled ones are used
fill_holes: false
val_interval: 0.34        # of the budget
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
recipe:
  _target_: monai_surg.engines.Recipe
  data: "@data"
  device: "@torch_device"
  encoder: "@encoder"
  weights: "@weights"
  depth: "@depth"
  height: "@height"
  width: "@width"
  window: "@window"
  whole_frames: "@whole_frames"
  second_view: "@second_view"
  batch_size: "@batch_size"
  decoder_width: "@decoder_width"
  frozen: "@frozen"
  encoder_rate: "@encoder_rate"
  max_steps: "@max_steps"
  max_minutes: "@max_minutes"
  rarity: "@rarity"
  light: "@light"
  cutmix: "@cutmix"
  passes: "@passes"
  init: "@init"
budget: {_target_: monai_surg.engines.Budget, max_steps: "@max_steps", max_minutes: "$@recipe.max_minutes", started: "@started"}
size: "$@recipe.size"
spec:
  _target_: monai_surg.inference.ModelSpec
  classes: "$@data.classes"
  size: "$tuple(@size)"
  fill_holes: "@fill_holes"
target: {_target_: monai_surg.data.OneHot, classes: "$@data.classes"}

network_def:
  _target_: monai_surg.networks.EncoderDecoder
  encoder: "$@recipe.encoder"
  out_channels: "$len(@spec.classes) + 1"
  size: "@size"
  width: "$@recipe.decoder_width"
  depth: "$@recipe.depth"
  second_view: "$@recipe.second_size"
network:
  _target_: monai_surg.engines.prepare_network
  network: {_target_: monai_surg.networks.freeze_early_layers, network: "@network_def", share: "$@recipe.frozen"}
  device: "@torch_device"
  weights: "$@recipe.weights"
  init: "@init"
  classes: "$@spec.classes"
teacher: {_target_: monai_surg.handlers.frozen_copy, network: "@network"}
optimizer:
  _target_: torch.optim.AdamW
  params: {_target_: monai_surg.networks.parameter_groups, network: "@network", encoder_rate: "$@recipe.encoder_rate"}
  lr: "@learning_rate"
  weight_decay: 0.02
  fused: true
dice: {_target_: monai_surg.losses.SoftDiceLoss, include_background: false, soft_label: true, batch: true, smooth: 1.0}
loss:
  _target_: monai_surg.losses.TotalLoss
  losses: [{_target_: monai_surg.losses.SoftCrossEntropyLoss, weights: "$@recipe.class_weights"}, "@dice"]
whole_frame_loss:
  _target_: monai_surg.losses.TotalLoss
  losses: [{_target_: monai_surg.losses.SoftCrossEntropyLoss, weights: "$@recipe.whole_frame_weights"}, "@dice"]
noise: {_target_: monai_surg.transforms.RandAffineNoised, degrees: 15, scale: "$@recipe.zoom", shift: 0.12, flip: 0.5}
weak: {_target_: monai_surg.transforms.RandWindowd, size: "$@recipe.window_size", noise: "@noise"}
strong:
  _target_: Compose
  transforms:
    - {_target_: monai_surg.transforms.RandSurgicalLightd, strength: "$@recipe.light"}
    - {_target_: monai_surg.transforms.RandCutMixd, probability: "$@recipe.cutmix"}

methods:
  consistency:
    unlabelled: "@unlabelled"
    objective:
      _target_: monai_surg.engines.WeakToStrong
      teacher: "@teacher"
      loss: "@loss"
      weak: "@weak"
      strong: "@strong"
      confidence: "@confidence"
      start: 0.15
      first_step: "$@recipe.first_unlabelled_step"
  supervised:
    unlabelled: null
    objective:
      _target_: monai_surg.engines.Supervised
      loss: "@loss"
      augmentation: {_target_: Compose, transforms: ["@weak", "@strong"]}
chosen: "$@config.method(@method)"
objective:
  _target_: monai_surg.engines.EndOnWholeFrames
  windows: "$@chosen['objective']"
  whole:
    _target_: monai_surg.engines.Supervised
    loss: "@whole_frame_loss"
    augmentation: {_target_: Compose, transforms: ["@noise", "@strong"]}
  share: "$@recipe.whole_frames"

train:
  dataset: {_target_: monai_surg.data.CachedFrames, data: "$@data.labelled", size: "@size", cache: "@cache", target: "@target"}
  dataloader:
    _target_: monai_surg.data.StepBatches
    labelled: "@train#dataset"
    unlabelled: "$@chosen['unlabelled']"
    batch_size: "$@recipe.batch_size"
    unlabelled_share: 1.0
    on_top: true
    balance: "@balance"
    seed: "@seed"
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: monai_surg.handlers.PolySchedule, optimizer: "@optimizer", power: 0.7, warmup: 0.06}
    - {_target_: monai_surg.handlers.EmaTeacher, student: "@network", teacher: "@teacher", ramp: 0.2, early: 0.02, late: 0.08}
    - {_target_: monai_surg.handlers.Previews, validator: "@validate#evaluator", interval: "@val_interval", frames: 12}
    - {_target_: monai_surg.handlers.Reporter, tracker: "@tracker"}
  trainer:
    _target_: monai_surg.engines.StepTrainer
    device: "@torch_device"
    network: "@network"
    teacher: "@teacher"
    optimizer: "@optimizer"
    objective: "@objective"
    batches: "@train#dataloader"
    budget: "@budget"
    inferer: "@train#inferer"
    train_handlers: "@train#handlers"
    max_gradient_norm: 1.0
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
    tracker: "@tracker"
    data: "@data"
    dataset: "@train#dataset"
    stages: ["@train#trainer"]
    validator: "@validate#evaluator"
    budget: "@budget"
    output: "@output"
    learns_from: ["@init"]
    ship: teacher
    window: "$@recipe.window_size"
    precision: "@precision"
training: "@run"
