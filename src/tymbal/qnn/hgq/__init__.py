"""HGQ networks. Importing this package configures Keras and JAX for them."""

import os

os.environ.update(
    KERAS_BACKEND="jax",
    JAX_PLATFORMS="cpu",
    # One thread: the networks are too small to gain from more, and sums keep one order.
    NPROC="1",
    XLA_FLAGS=" ".join(
        (
            "--xla_cpu_multi_thread_eigen=false",
            # A width's gradient is a sum over the batch. As plain fused loops, those sums run twice as fast.
            "--xla_cpu_experimental_ynn_fusion_type=",
            "--xla_disable_hlo_passes=tree_reduction_rewriter",
            "--xla_cpu_prefer_vector_width=512",
        )
    ),
)
