search:
  description: Ridge regression and small MLPs on precomputed embeddings. The default for a table of them.

features: {kind: embedding}
tasks:
  age:
    scale: {choice: [log, standard]}

one_of:
  ridge:
    model: {backbone: mlp, layers: 0}
    training: {optimizer: ridge, components: 512, weight_decay: {log_uniform: [0.002, 5]}}
  network:
    model:
      backbone: mlp
      layers: {int: [1, 3]}
      width: {choice: [64, 128, 256, 32]}
      dropout: {uniform: [0.05, 0.35]}
      input_dropout: {uniform: [0, 0.6]}
    augmentation:
      mixup: {choice: [1, 4, 0.3]}
    tasks:
      each:
        weight: {log_uniform: [0.3, 3]}
      age:
        loss: {choice: [l1, distribution]}
    training:
      components: 256
      epochs: {choice: [25, 12, 50]}
      batch_size: 64
      learning_rate: {log_uniform: [1e-3, 1e-2]}
      weight_decay: {log_uniform: [0.1, 3]}
      keep: last
