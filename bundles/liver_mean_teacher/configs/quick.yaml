# Apply after train.yaml: the same method, sized for minutes on a CPU.
height: 64
widths: [16, 24, 48, 64, 96]
batch_size: 8
unlabelled_share: 0.25
learning_rate: 2.0e-3
default_steps: 2000
val_interval: 0.25

# A few patients and a small network overfit the paper's mild noise.
balance: 0.5
jitter: {_target_: monai_surg.transforms.RandSurgicalLightd, strength: 1.0}
noise: {_target_: monai_surg.transforms.RandAffineNoised, keys: [image, label], degrees: 15, scale: [0.85, 1.25], shift: 0.12, flip: 0.5}
