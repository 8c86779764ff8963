search:
  description: The TIMIT multi-task paper. Single-task against multi-task models, loss weights, then speaker identification.
  finalists: 0
  tasks: [age, gender, accent]
  companion: {name: speaker, space: paper-multitask-speaker, share: 0.2}
  stages:
    - name: single-against-multi
      sampler: grid
      share: 8
      space:
        features: {kind: {choice: [mfcc+mel, mfcc+mel+chroma+tonnetz+contrast]}}
        tasks: {only: {choice: [all, accent, gender, age]}}
    - name: gender
      sampler: grid
      share: 3
      space:
        features: {mfcc_count: {choice: [13, 30, 40]}}
        tasks: {only: gender}
    - name: accent
      sampler: grid
      share: 4
      space:
        tasks: {only: accent}
        one_of:
          cnn: &cnn
            features: {mfcc_count: 30}
            model: {backbone: cnn, layers: 2, width: 64, convolution: pooled}
          lstm: {model: {backbone: lstm, layers: 2}}
          mlp: {}
          five-features: {features: {kind: mfcc+mel+chroma+tonnetz+contrast}}
    - name: age
      sampler: grid
      share: 3
      space:
        tasks: {only: age}
        one_of:
          mlp: {}
          lstm: {features: {mfcc_count: 30}, model: {backbone: lstm, layers: 2}}
          cnn: *cnn
    - name: multitask
      sampler: grid
      share: 3
      space:
        features: {mfcc_count: {choice: [13, 25, 40]}}
        model: &cnn_lstm {backbone: cnn_lstm, layers: 2, width: 64, convolution: pooled, head_width: 64}
    - name: loss-weights
      sampler: grid
      share: 4
      space:
        tasks:
          one_of:
            5/1/0.01: {accent: {weight: 5}, gender: {weight: 1}, age: {weight: 0.01}}
            1/1/0.001: {accent: {weight: 1}, gender: {weight: 1}, age: {weight: 0.001}}
        model:
          one_of: {mlp: {}, cnn_lstm: *cnn_lstm}
  tables:
    - name: single-against-multi
      title: Single-task against multi-task, at identical settings
      stages: [single-against-multi]
      rows: [features, tasks]
    - {name: gender, title: Gender by number of MFCCs, stages: [gender], rows: [mfcc_count]}
    - {name: accent, title: Accent by features and model, stages: [accent], rows: [features, mfcc_count, backbone]}
    - {name: age, title: Age by model, stages: [age], rows: [mfcc_count, backbone]}
    - {name: multitask, title: Multi-task CNN+LSTM by number of MFCCs, stages: [multitask], rows: [mfcc_count]}
    - name: loss-weights
      title: Loss weights, with age in years
      stages: [loss-weights]
      rows: [backbone, accent_weight, gender_weight, age_weight]

features: {kind: mfcc, mel_bins: 64, mfcc_count: 40}
length: {seconds: 8, crop: right}
model: {backbone: mlp, layers: 3, width: 128, pooling: mean, dropout: 0.2}
tasks:
  each: {}
  age: {loss: mse, scale: raw}
training:
  {epochs: 100, optimizer: adam, learning_rate: 1e-3, weight_decay: 0, schedule: constant, early_stopping: 15, oversample: true}
