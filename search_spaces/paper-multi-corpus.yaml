search:
  description: The multi-corpus benchmark. Ranks seven ImageNet networks and nine LSTMs on a subset, then fine-tunes the best.
  finalists: 0
  optional_branches: [alexnet, vgg16, resnet18, resnet50, densenet121, efficientnet_b0, mobilenet_v2]
  age_groups: six
  stages:
    - name: selection
      sampler: grid
      subset: {train: 5000, validation: 500}
      share: 3
    - name: fine-tuning
      sampler: grid
      start_from:
        - stage: selection
          branches: [alexnet, vgg16, resnet18, resnet50, densenet121, efficientnet_b0, mobilenet_v2]
          top: 3
          weights: true
        - {stage: selection, branches: [lstm], weights: true}
      space:
        model: {unfreeze: last_blocks}
  tables:
    - {name: by-feature, title: Features for each network, stages: [selection], rows: [backbone, features]}
    - {name: by-model, title: Networks on the subset, stages: [selection], rows: [backbone, layers, width]}
    - {name: fine-tuned, title: The best networks on all clips, stages: [fine-tuning], rows: [backbone, layers, width, features]}

audio: {sample_rate: 16000, silence_threshold: 0.05, pre_emphasis: 0.97, low_pass_hz: 4000, normalize_energy: true}
features:
  kind: {choice: [mel, mfcc, spectrogram]}
  mel_bins: 64
  mfcc_count: 13
length: {seconds: 5, crop: right}
model: {dropout: 0.5, pooling: mean, unfreeze: last_conv}
training:
  epochs: 100
  optimizer: adam
  learning_rate: 1e-3
  weight_decay: 1e-4
  schedule: plateau
  plateau_patience: 3
  plateau_factor: 0.5
  min_learning_rate: 1e-6
  early_stopping: 15

one_of:
  lstm:
    features: {kind: mfcc}
    model: {backbone: lstm, layers: {choice: [1, 2, 3]}, width: {choice: [128, 256, 512]}}
  lstm_on_spectra:
    features: {kind: {choice: [mel, spectrogram]}}
    model: {backbone: lstm, layers: 2, width: 256}
  alexnet: {model: {backbone: alexnet}}
  vgg16: {model: {backbone: vgg16}}
  resnet18: {model: {backbone: resnet18}}
  resnet50: {model: {backbone: resnet50}}
  densenet121: {model: {backbone: densenet121}}
  efficientnet_b0: {model: {backbone: efficientnet_b0}}
  mobilenet_v2: {model: {backbone: mobilenet_v2}}
