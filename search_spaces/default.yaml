search:
  description: Heads on frozen Whisper encoders, and MLPs, CNNs and LSTMs on spectral features. Suits any corpus.
  optional_branches: [whisper_tiny, whisper_small]

audio: {speech_only: true, normalize_level: true}
augmentation: {views: true}

# Each branch's first trial takes the first of every choice and the middle of every range.
features:
  kind: {choice: [mfcc, mel]}
  mel_bins: {choice: [64, 128]}
  mfcc_count: {choice: [40, 13, 26, 64]}
length:
  seconds: {choice: [3, 2, 5]}
  evaluate: windows
model:
  width: {choice: [64, 128]}
  dropout: {uniform: [0, 0.3]}
tasks:
  each:
    weight: {log_uniform: [0.3, 3]}
  age:
    scale: {choice: [log, standard]}
training:
  epochs: {choice: [10, 25]}
  learning_rate: {log_uniform: [1e-3, 1e-2]}
  weight_decay: {log_uniform: [0.03, 2]}
  # The best of many epochs on a few validation speakers would mostly be the luckiest.
  keep: last

one_of:
  whisper_small:
    # The last third of its layers costs time and tells little about the speaker.
    # Each span of layers has principal components of its own to be fitted, so there are few.
    features:
      kind: encoder
      encoder: openai/whisper-small
      depth: 8
      layer_use: all
      first_layer: {choice: [1, 3]}
      last_layer: {choice: [8, 5]}
    # These heads read statistics of the whole clip.
    length: &whole_clip {seconds: 15, evaluate: crop}
    one_of: &heads
      network:
        model:
          backbone: mlp
          layers: {int: [2, 4]}
          width: {choice: [128, 64]}
          pooling: {choice: [mean, mean_std]}
          dropout: {uniform: [0, 0.2]}
          input_dropout: {uniform: [0.2, 0.8]}
        augmentation: &mixup
          mixup: {choice: [1, 4, 0.3]}
          altered_share: 0.3
        training: &head_training
          components: 256
          epochs: {choice: [25, 50]}
          batch_size: {choice: [128, 64]}
          learning_rate: {log_uniform: [3e-3, 1.2e-2]}
          weight_decay: {log_uniform: [0.15, 1.5]}
      ridge:
        model: {backbone: mlp, layers: 0, pooling: mean}
        training: {optimizer: ridge, components: 256, weight_decay: {log_uniform: [0.02, 5]}}
  whisper_tiny:
    features: {kind: encoder, encoder: openai/whisper-tiny, layer_use: all, first_layer: 1}
    length: *whole_clip
    one_of: *heads
  mlp:
    length: {seconds: 10, crop: right, evaluate: crop}
    model: {backbone: mlp, layers: {int: [1, 4]}, input_dropout: {uniform: [0, 0.3]}}
    augmentation: *mixup
    training: *head_training
  cnn:
    model: {backbone: cnn, layers: {int: [2, 4]}}
  lstm:
    model: {backbone: lstm, layers: {int: [1, 2]}, stacked_frames: 4}
  cnn_lstm:
    model: {backbone: cnn_lstm, layers: {int: [2, 3]}}
