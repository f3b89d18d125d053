# stored_ops/ was generated from this file in format 1, and stands for the packages that users
# keep. Never regenerate it: every release that reads format 1 must still run it.
ops:
  - func: stored::soft_cap(Tensor self, float cap=30.0) -> Tensor
    family: float_pointwise
    check:
      cap > 0: cap must be positive
    lower:
      default: cap * jnp.tanh(self / cap)
      tpu: cap * lax.tanh(self / cap)
    backward:
      self: grad * (1 - (result / cap) ** 2)
    sparse: preserves_zero
    tolerance:
      float16: {rtol: 0.01, atol: 0.001, reason: an example}

  - func: stored::twice(Tensor self) -> Tensor
    dtype: floating(self)
    composite: soft_cap(sin(self), 2.0)

  - func: stored::extremes(Tensor self, int dim) -> (Tensor, Tensor)
    let:
      axes: reduced_axes(self, dim)
    shape: reduced(self, axes)
    dtype: (self.dtype, self.dtype)
    lower: (jnp.min(self, axes), jnp.max(self, axes))

  - func: stored::places(Tensor self) -> Tensor
    sizes:
      count:
        bound: self.size
        value: jnp.count_nonzero(self)
    shape: (count,)
    dtype: int64
    dynamic: masked(self)
    lower: jnp.flatnonzero(self, size=count.bound)
