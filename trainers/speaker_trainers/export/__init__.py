"""A registered model as one ONNX graph, from a waveform to calibrated outputs.

Encoders and networks are traced from the modules that train and serve. NumPy's part is recorded by running the same
functions on symbolic arrays (`speaker_trainers.arrays`). Only what cuts a clip into pieces is written again here, since
in Python that is loops and files, and in a graph it is indices. A file is compared with its model before it is written.
"""

from speaker_trainers.onnx_runtime import load_runtime

# The graph builders import ONNX Runtime themselves.
load_runtime()
