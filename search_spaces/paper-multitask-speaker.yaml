search:
  description: The speaker identification part of paper-multitask, which runs it last.
  finalists: 0
  tasks: [speaker]
  sampler: grid
  tables:
    - {name: speaker-identification, title: Speaker identification, stages: [search], rows: [features, backbone]}

features:
  kind: {choice: [mfcc, mfcc+mel, mfcc+mel+chroma+tonnetz+contrast]}
  mel_bins: 64
  mfcc_count: 40
  averaged: true
length: {seconds: 8, crop: right}
model:
  width: 256
  pooling: mean
  dropout: 0.2
  one_of:
    mlp: {backbone: mlp, layers: 4}
    lstm: {backbone: lstm, layers: 2}
training: {epochs: 100, optimizer: adam, learning_rate: 1e-3, weight_decay: 0, schedule: constant}
