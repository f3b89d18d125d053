# Every op that aten-xla lowers. docs/manifest.md explains the fields.
# After an edit, run `python -m codegen regenerate` and `python -m codegen verify OP`.
# A `# == Title ==` comment starts a section, and each section becomes one generated file.

families:
  # Elementwise, in the promoted dtype.
  pointwise:
    shape: broadcast(*tensors)
    dtype: promoted(*tensors)
    dynamic: pointwise
    variants: [inplace, out]

  # Elementwise, and integers become the default float.
  float_pointwise:
    shape: broadcast(*tensors)
    dtype: floating(*tensors)
    dynamic: pointwise
    variants: [inplace, out]

  # Elementwise, for real floats alone.
  activation:
    shape: broadcast(*tensors)
    dtype: float_only(*tensors)
    dynamic: pointwise
    variants: [out]

  # Over `dim`, or over everything where the op has no `dim` or it is empty.
  reduction:
    let:
      dim: None
      keepdim: False
      axes: reduced_axes(self, dim)
    shape: reduced(self, axes, keepdim)
    dtype: self.dtype
    variants: [out]

ops:
  # == Activations ==

  - func: elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor
    family: activation
    lower: jnp.where(self > 0, self * scale, alpha * scale * jnp.expm1(self * input_scale))
    backward:
      self: elu_backward(grad, alpha, scale, input_scale, False, self)
    variants: [inplace, out]

  - func: elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor self_or_result) -> Tensor
    family: activation
    let:
      x: self_or_result
      curve: x + alpha * scale if is_result else alpha * scale * jnp.exp(jnp.minimum(x, 0) * input_scale)
    lower: grad_output * jnp.where(x <= 0, input_scale * curve, scale)

  - func: celu(Tensor self, Scalar alpha=1.0) -> Tensor
    check:
      alpha != 0: alpha cannot be 0
    composite: elu(self, alpha, 1, 1 / alpha)
    variants: [inplace]

  # == Arithmetic ==

  - func: add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor
    family: pointwise
    lower: self + alpha * other

  - func: mul.Tensor(Tensor self, Tensor other) -> Tensor
    family: pointwise
    lower: self * other

  # == Reductions ==

  - func: amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor
    family: reduction
    check: not_empty(self, axes)
    dynamic: masked(self, along=axes, fill=lowest)
    lower: jnp.max(self, axes, keepdims=keepdim)

  # == Selection ==

  - func: nonzero(Tensor self) -> Tensor
    sizes:
      count:
        bound: self.size
        value: jnp.count_nonzero(self)
    shape: (count, self.ndim)
    dtype: int64
    dynamic: masked(self)
    lower: padded_coordinates(self, rows=count.bound)
