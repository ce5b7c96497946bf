# Owen et al. (2021): label relaxation and self-training, at the paper's settings. docs/README.md has our choices.

# Settings. Override any with --name value. `monai-surg settings` lists those that every bundle has besides, such as
# unlabelled_dir, max_minutes and seed.
dataset_dir: data
output_dir: runs/critical_structures
classes: [cystic_duct, cystic_artery]  # found together, as one foreground
merged: true
method: self_training     # or supervised
labels: relaxed           # or hard, or dilated
device: auto

t: 15                     # t and d are in pixels at a frame height of 480
d: 10
threshold: 0.5
height: 320
width: null               # by default the frames' aspect ratio is kept
backbone: resnet101
weights: timm/resnet101.tv_in1k  # a hub name, a file, or none
dice_weight: 0            # the paper has cross-entropy alone
batch_size: 8
learning_rate: 1.0e-4
encoder_rate: "@learning_rate"
teacher_epochs: 50        # with no budget given, the epochs are the budget; with one, they divide it
pretraining_epochs: 10    # on pseudo-labels
fine_tuning_epochs: 50
val_interval: 0.02        # of a stage
select_checkpoint: true   # keep the weights with the lowest validation loss

# Wiring. `config.initialize()` adds what all bundles share: data, unlabelled, cache, budget, tracker, output, torch_device.
config: {_target_: monai_surg.engines.RunningConfig}
bundle_root: {_target_: monai_surg.inference.stock.bundle_root}
save_execute_config: false  # or `--tracking` would copy the paths into the run

schedule:
  _target_: monai_surg.engines.SelfTrainingSchedule
  data: "@data"
  batch_size: "@batch_size"
  teacher_epochs: "@teacher_epochs"
  fine_tuning_epochs: "@fine_tuning_epochs"
  pretraining_epochs: "@pretraining_epochs"
default_steps: "$@schedule.total(@method)"
size: {_target_: monai_surg.data.input_size, records: "$@data.labelled", height: "@height", width: "@width", multiple: 32}
spec: {_target_: monai_surg.inference.spec.merged_spec, classes: "$@data.classes", size: "@size", threshold: "@threshold"}
target: {_target_: monai_surg.data.Heatmap, classes: "$@data.classes", kind: "@labels", t: "@t", d: "@d"}

network_def: {_target_: monai_surg.networks.ResNetFCN, backbone: "@backbone", output_stride: 8}
network:
  _target_: monai_surg.engines.prepare_network
  network: "@network_def"
  device: "@torch_device"
  weights: "@weights"
  init: "@init"
  classes: "$@spec.classes"
optimizer:
  _target_: torch.optim.Adam
  params: {_target_: monai_surg.networks.parameter_groups, network: "@network", encoder_rate: "@encoder_rate"}
  lr: "@learning_rate"
  fused: true
loss:
  _target_: monai_surg.losses.TotalLoss
  losses:
    - {_target_: monai_surg.losses.SoftCrossEntropyLoss}
    - {_target_: monai_surg.losses.SoftDiceLoss, include_background: false, soft_label: true, batch: true, smooth: 1.0}
  weights: [1, "@dice_weight"]
objective:
  _target_: monai_surg.engines.Supervised
  loss: "@loss"
  augmentation:
    _target_: Compose
    transforms:  # zooming out pads and zooming in crops
      - {_target_: monai_surg.transforms.RandAffineNoised, keys: [image, label], degrees: 20, scale: [0.8, 1.4], shift: 0.15, flip: 0.5}
      - {_target_: monai_surg.transforms.RandBlurNoised, sigma: 1.0, noise: 0.03, probability: 0.3}

methods:
  supervised: ["@train#trainer"]
  self_training: ["@train#trainer", "@student#pretraining", "@student#fine_tuning"]

# The supervised model, which is also the teacher of self-training.
train:
  dataset: {_target_: monai_surg.data.CachedFrames, data: "$@data.labelled", size: "@size", cache: "@cache", target: "@target"}
  dataloader: {_target_: monai_surg.data.StepBatches, labelled: "@train#dataset", batch_size: "@batch_size", seed: "@seed"}
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: monai_surg.handlers.PolySchedule, optimizer: "@optimizer"}
    - _target_: monai_surg.handlers.KeepLowestLoss
      _disabled_: "$not @select_checkpoint"
      network: "@network"
      dataset: "@validate#dataset"
      loss: "@loss"
      interval: "@val_interval"
      fewest_steps: "$@schedule.epoch_steps"
      seconds: "$@budget.part(0.005)"
    - {_target_: monai_surg.handlers.Previews, validator: "@validate#evaluator", interval: 0.5, at_end: true}
    - {_target_: monai_surg.handlers.Reporter, tracker: "@tracker"}
  trainer:
    _target_: monai_surg.engines.StepTrainer
    name: teacher
    share: "$@schedule.teacher_steps"
    device: "@torch_device"
    network: "@network"
    optimizer: "@optimizer"
    objective: "@objective"
    batches: "@train#dataloader"
    budget: "@budget"
    inferer: "@train#inferer"
    train_handlers: "@train#handlers"
    max_epochs: 1

# A fresh network learns the teacher's soft labels and then the true ones, under one poly schedule.
student:
  network:
    _target_: monai_surg.engines.prepare_network
    network: "%network_def"
    device: "@torch_device"
    weights: "@weights"
    init: "@init"
    classes: "$@spec.classes"
  optimizer:
    _target_: torch.optim.Adam
    params: {_target_: monai_surg.networks.parameter_groups, network: "@student#network", encoder_rate: "@encoder_rate"}
    lr: "@learning_rate"
    fused: true
  pseudo_labelled:
    _target_: monai_surg.data.PseudoLabelledFrames
    frames: "@unlabelled"
    folder: "$@output.private / 'pseudo_labels'"
  pretraining:
    _target_: monai_surg.engines.StepTrainer
    name: pretraining
    share: "$@schedule.pretraining_steps"
    device: "@torch_device"
    network: "@student#network"
    optimizer: "@student#optimizer"
    objective: "@objective"
    batches: {_target_: monai_surg.data.StepBatches, labelled: "@student#pseudo_labelled", batch_size: "@batch_size", seed: "@seed"}
    budget: "@budget"
    train_handlers:
      - _target_: monai_surg.handlers.PseudoLabeller
        teacher: "@network"
        spec: "@spec"
        dataset: "@student#pseudo_labelled"
        seconds: "$@budget.part(0.15)"
        tracker: "@tracker"
      - {_target_: monai_surg.handlers.PolySchedule, optimizer: "@student#optimizer", span: [0, "$@schedule.handover"]}
      - {_target_: monai_surg.handlers.Reporter, tracker: "@tracker"}
  fine_tuning:
    _target_: monai_surg.engines.StepTrainer
    name: fine_tuning
    share: "$@schedule.fine_tuning_steps"
    device: "@torch_device"
    network: "@student#network"
    optimizer: "@student#optimizer"
    objective: "@objective"
    batches: "@train#dataloader"
    budget: "@budget"
    train_handlers:
      - {_target_: monai_surg.handlers.PolySchedule, optimizer: "@student#optimizer", span: ["$@schedule.handover", 1]}
      - _target_: monai_surg.handlers.KeepLowestLoss
        _disabled_: "$not @select_checkpoint"
        network: "@student#network"
        dataset: "@validate#dataset"
        loss: "@loss"
        interval: "@val_interval"
        fewest_steps: "$@schedule.epoch_steps"
        seconds: "$@budget.part(0.005)"
      - {_target_: monai_surg.handlers.Previews, validator: "@validate#evaluator", interval: 0.5}
      - {_target_: monai_surg.handlers.Reporter, tracker: "@tracker"}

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
    stages: "$@config.method(@method)"
    validator: "@validate#evaluator"
    budget: "@budget"
    output: "@output"
    learns_from: ["@init"]
    precision: "@precision"
    selected_on_validation: "@select_checkpoint"
training: "@run"
