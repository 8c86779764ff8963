# Copy this folder anywhere, then:
#   platform spaces space.yaml --check
#   platform search demo --space space.yaml --model-name mine
search:
  description: A network and a feature of your own.
  trials: 8
  finalists: 2

features:
  kind: mfcc+my_feature.py:voice_quality
  mfcc_count: 20
length: {seconds: 2}
model:
  backbone: my_net.py:build
  options:
    hidden: {int: [16, 64]}
    blocks: {choice: [2, 3]}
    dropout: {uniform: [0, 0.3]}
training:
  epochs: 12
  learning_rate: {log_uniform: [2e-3, 1e-2]}
