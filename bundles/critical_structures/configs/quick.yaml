# Apply after train.yaml: the same method, sized for minutes on a CPU.
height: 160
backbone: resnet18
output_stride: 16
weights: timm/resnet18.a1_in1k
batch_size: 4
learning_rate: 1.0e-3
teacher_epochs: 12
fine_tuning_epochs: 12
pretraining_epochs: 1
val_interval: 0.125
