# Apply after train.yaml: the same method, sized for minutes on a CPU.
height: 160
backbone: resnet18
weights: timm/resnet18.a1_in1k
batch_size: 4
learning_rate: 3.0e-3
encoder_rate: 4.0e-4
teacher_epochs: 10
pretraining_epochs: 1
fine_tuning_epochs: 20
val_interval: 0.125

# At this size the FCN's grid is coarser than an artery, and a finer one costs more than skip connections do.
network_def: {_target_: monai_surg.networks.EncoderDecoder, encoder: "@backbone", out_channels: 2, size: "@size"}

# In a few thousand steps, cross-entropy alone leaves most of a thin structure below the threshold.
dice_weight: 1.0
