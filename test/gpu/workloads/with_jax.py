"""JAX, which takes a fraction of the card's total at its first operation and never gives it back."""
import gc

import jax
import jax.numpy as jnp
from exercise import exercise


def compute():
    # XLA tunes a product by timing its variants. Sums of small whole numbers are exact in all of them.
    x = (jnp.arange(512 * 512) % 7).reshape(512, 512).astype(jnp.float32)
    return int(jax.jit(lambda x: ((x @ x).astype(jnp.int32) % 1000).sum())(x))


exercise(
    compute,
    allocate=lambda size: jnp.ones(size, dtype=jnp.uint8).block_until_ready(),
    release=gc.collect,
    is_out_of_memory=lambda error: "RESOURCE_EXHAUSTED" in str(error),
)
