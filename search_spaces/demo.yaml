search:
  description: Small networks and a small budget, for the synthetic demo. Downloads nothing.
  trials: 16
  minutes: 1.5
  finalists: 3

features:
  kind: {choice: [mfcc, mel]}
  mel_bins: {choice: [64, 40]}
  mfcc_count: {choice: [20, 13, 40]}
length:
  seconds: {choice: [2, 1, 3]}
tasks:
  each:
    weight: {log_uniform: [0.3, 3]}
training:
  epochs: 10
  learning_rate: {log_uniform: [1e-3, 2e-2]}
model:
  width: {choice: [64, 32]}

one_of:
  mlp:
    model: {backbone: mlp, layers: {int: [1, 2]}}
    length: {crop: right}
    training: {epochs: 30}
  cnn:
    model: {backbone: cnn, layers: {int: [2, 3]}}
  lstm:
    model: {backbone: lstm, layers: 1, stacked_frames: 4}
  cnn_lstm:
    model: {backbone: cnn_lstm, layers: 2}
