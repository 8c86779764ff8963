search:
  description: The combined-corpus paper. Settles duration, then padding and cropping, then MFCC count, then the model.
  finalists: 0
  tasks: [age, age_group, gender]
  age_groups: five
  stages:
    - name: duration
      sampler: grid
      share: 4
      space:
        length: {seconds: {choice: [3, 5, 10, 15]}}
    - name: padding
      sampler: grid
      share: 4
      start_from: [{stage: duration}]
      space:
        length:
          one_of:
            left-random: {pad: left, crop: random}
            right-random: {pad: right, crop: random}
            left-left: {pad: left, crop: left}
            left-right: {pad: left, crop: right}
    - name: mfcc
      sampler: grid
      share: 2
      start_from: [{stage: padding}]
      space:
        features: {mfcc_count: {choice: [13, 40]}}
    - name: model
      sampler: grid
      share: 10
      start_from: [{stage: mfcc}]
      space:
        one_of:
          CNN: {model: {backbone: cnn}}
          LSTM: {model: {backbone: lstm}}
          CNN+LSTM: {model: {backbone: cnn_lstm}}
          2CNN+LSTM: {model: {backbone: cnn_lstm, layers: 2}}
          3CNN+LSTM: {model: {backbone: cnn_lstm, layers: 3}}
        features:
          one_of:
            MFCC: {kind: mfcc}
            wav2vec2: {kind: encoder, encoder: facebook/wav2vec2-base-960h, layer: 0}
  tables:
    - {name: by-duration, title: Duration, stages: [duration], rows: [duration]}
    - {name: by-padding, title: Padding and cropping, stages: [padding], rows: [pad, crop]}
    - {name: by-mfcc-count, title: Number of MFCCs, stages: [mfcc], rows: [mfcc_count]}
    - name: by-model
      title: Model and features
      stages: [model]
      rows: [branch]
      note: wav2vec2's convolutional front end stands in for the paper's wav2vec.

features: {kind: mfcc, mel_bins: 64, mfcc_count: 40}
length: {mask_padding: false, pad: left, crop: left}
model: {backbone: cnn_lstm, layers: 1, lstm_layers: 1, width: 128, pooling: attention}
tasks:
  each: {class_weights: balanced}
training: {epochs: 50, optimizer: adam, learning_rate: 1e-3, weight_decay: 0, schedule: constant, early_stopping: 10}
