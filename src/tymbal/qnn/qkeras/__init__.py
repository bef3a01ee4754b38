"""QKeras networks. Importing this package configures TensorFlow for them."""

import os
import sys

os.environ.update(
    TF_USE_LEGACY_KERAS="1",
    TF_CPP_MIN_LOG_LEVEL="2",
    # One thread and the plain kernels: the networks are too small to gain from more, and sums keep one order.
    TF_ENABLE_ONEDNN_OPTS="0",
    TF_NUM_INTRAOP_THREADS="1",
    TF_NUM_INTEROP_THREADS="1",
)

import tf_keras

# QKeras is written for Keras 2, and hls4ml picks its reader by the version of the module named `keras`.
sys.modules["keras"] = tf_keras
