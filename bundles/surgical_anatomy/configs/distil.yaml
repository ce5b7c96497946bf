# Apply after train.yaml: a smaller student learns a finished run's soft labels, besides the true ones.
teacher_run: null
method: distillation
real_time: true
decoder_width: 24
fixed_pool: true  # the teacher labels the labelled frames too
classes: "$@source.spec.data_classes"
fill_holes: "$@source.spec.fill_holes"
merged: "$@source.merged"

source: {_target_: monai_surg.engines.TeacherRun, folder: "@teacher_run", device: "@torch_device"}
spec: "$@source.student_spec(@size, @fill_holes)"
target: "$@source.target(@data)"
pseudo_labelled:
  _target_: monai_surg.data.PseudoLabelledFrames
  frames: "@unlabelled"
  folder: "$@output.private / 'pseudo_labels'"
methods#distillation:
  unlabelled: "@pseudo_labelled"
  objective: "@methods#supervised#objective"
run#0#learns_from: ["@init", "@teacher_run"]
+train#handlers:
  - _target_: monai_surg.handlers.PseudoLabeller
    _disabled_: "$@method != 'distillation'"
    teacher: "$@source.network"
    spec: "$@source.spec"
    dataset: "@pseudo_labelled"
    seconds: "$@budget.part(0.3)"
    tracker: "@tracker"
