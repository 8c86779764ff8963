search:
  description: Heads on a frozen Whisper encoder, and MLPs, CNNs and LSTMs on spectral features. Suits any corpus.
  optional_branches: [pretrained]

# Each branch's first trial takes the first of every choice and the middle of every range.
features:
  kind: {choice: [mfcc, mel]}
  mel_bins: {choice: [64, 128]}
  mfcc_count: {choice: [40, 13, 26, 64]}
length:
  seconds: {choice: [3, 2, 5]}
  evaluate: windows
tasks:
  each:
    weight: {log_uniform: [0.3, 3]}
  age:
    scale: {choice: [log, standard]}
training:
  epochs: 10
  learning_rate: {log_uniform: [1e-3, 1e-2]}
  weight_decay: {log_uniform: [0.01, 1]}
model:
  width: {choice: [64, 128]}
  dropout: {uniform: [0, 0.3]}

one_of:
  pretrained:
    features: {kind: encoder, encoder: openai/whisper-tiny, layer_use: all}
    length: {seconds: 5, evaluate: crop}
    model: {backbone: mlp, layers: 1, width: 128}
  mlp:
    length: {seconds: {choice: [10, 3, 5]}, crop: right}
    model: {backbone: mlp, layers: {int: [1, 3]}, width: {choice: [128, 64, 256]}, dropout: {uniform: [0.1, 0.5]}}
    training: {epochs: 20, batch_size: 64}
  cnn:
    model: {backbone: cnn, layers: {int: [2, 4]}}
  lstm:
    model: {backbone: lstm, layers: {int: [1, 2]}, stacked_frames: 4}
  cnn_lstm:
    model: {backbone: cnn_lstm, layers: {int: [2, 3]}}
