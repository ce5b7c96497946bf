# The recommended recipe: a pretrained encoder, and weak-to-strong consistency on unlabelled frames.

# Settings. Override any with --name value. `monai-surg settings` lists those that every bundle has besides, such as
# unlabelled_dir, max_minutes and seed.
dataset_dir: data
output_dir: runs/surgical_anatomy
method: consistency       # or supervised
device: auto
learning_rate: 2.0e-3     # the decoder's
balance: 0.5              # 0 draws frames equally often, 1 patients
confidence: 0.0
fill_holes: false
val_interval: 0.34        # of the budget

# Wiring. `config.initialize()` adds what all bundles share: data, unlabelled, cache, budget, tracker, output, torch_device.
config: {_target_: monai_surg.engines.RunningConfig}
bundle_root: {_target_: monai_surg.inference.stock.bundle_root}
save_execute_config: false  # or `--tracking` would copy the paths into the run

# It also takes every setting of the recipe, such as encoder, height and batch_size, and chooses those left out.
recipe: {_target_: monai_surg.engines.Recipe, data: "@data", device: "@torch_device", init: "@init", max_steps: "@max_steps", max_minutes: "@max_minutes"}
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
  input_statistics: "$@recipe.input_statistics"
  init: "@init"
  classes: "$@spec.classes"
teacher: {_target_: monai_surg.handlers.frozen_copy, network: "@network"}
optimizer:
  _target_: torch.optim.AdamW
  params:
    _target_: monai_surg.networks.parameter_groups
    network: "@network"
    encoder_rate: "$@recipe.encoder_rate"
    layer_decay: "$@recipe.layer_decay"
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
noise: {_target_: monai_surg.transforms.RandAffineNoised, keys: [image, label], degrees: 15, scale: "$@recipe.zoom", shift: 0.12, flip: 0.5}
weak: {_target_: monai_surg.transforms.RandWindowd, keys: [image, label], size: "$@recipe.window_size", noise: "@noise"}
strong:
  _target_: Compose
  transforms:
    - {_target_: monai_surg.transforms.RandSurgicalLightd, strength: "$@recipe.light"}
    - {_target_: monai_surg.transforms.RandCutMixd, keys: [image, label, covered], allow_missing_keys: true, probability: "$@recipe.cutmix"}

methods:
  consistency:
    unlabelled: "@unlabelled"
    unlabelled_per_step: "$@recipe.teacher_frames"
    objective:
      _target_: monai_surg.engines.WeakToStrong
      teacher: "@teacher"
      loss: "@loss"
      weak: "@weak"
      strong: "@strong"
      confidence: "@confidence"
      temperature: "$@recipe.temperature"
      class_weights: "$@recipe.learnt_weights"
      rounds: "$@recipe.rounds"
      start: "$@recipe.unlabelled_start"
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
    unlabelled_per_step: "$@chosen.get('unlabelled_per_step')"
    balance: "@balance"
    seed: "@seed"
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: monai_surg.handlers.PolySchedule, optimizer: "@optimizer", power: 0.7, warmup: 0.06}
    - {_target_: monai_surg.handlers.EmaTeacher, student: "@network", teacher: "@teacher", ramp: 0.2, early: 0.02, late: 0.08}
    - _target_: monai_surg.handlers.KeepLowestLoss
      _disabled_: "$not @select_checkpoint"
      network: "@teacher"
      dataset: "@validate#dataset"
      loss: "@loss"
      interval: "@val_interval"
      seconds: "$@budget.part(0.01)"
    - {_target_: monai_surg.handlers.Previews, validator: "@validate#evaluator", interval: "@val_interval", frames: 12, first_step: 50}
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
    selected_on_validation: "@select_checkpoint"
    adjustment:
      _target_: monai_surg.engines.LogitAdjustment
      shares: "$@recipe.class_shares"
      steps_per_pass: "$@recipe.steps_per_pass"
      strength: "$@recipe.logit_adjustment"
training: "@run"
