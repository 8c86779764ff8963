extends: paper-multi-corpus
search:
  description: What paper-multi-corpus becomes on commonvoice.
audio: {sample_rate: 22050}
features: {mel_bins: 128, mfcc_count: 13}
