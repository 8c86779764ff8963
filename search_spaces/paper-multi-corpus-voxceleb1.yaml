extends: paper-multi-corpus
search:
  description: What paper-multi-corpus becomes on voxceleb1.
features: {mel_bins: 224, mfcc_count: 40}
