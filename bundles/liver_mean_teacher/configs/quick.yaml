# Apply after train.yaml: the same method, sized for minutes on a CPU.
height: 64
widths: [16, 32, 64, 96, 128]
batch_size: 8
learning_rate: 2.0e-3
default_steps: 2000
val_interval: 0.25
