extends: default
search:
  description: The default for timit. Adds the multi-corpus benchmark's front end for it.
one_of:
  benchmark:
    audio: {sample_rate: 16000, silence_threshold: 0.05, pre_emphasis: 0.97, low_pass_hz: 4000, normalize_energy: true}
    features: {mel_bins: 64, mfcc_count: 13}
    model: {backbone: {choice: [cnn, lstm]}, stacked_frames: 4}
