# The op_db entries that do not pass on the lazy device. docs/conformance.md has the method.
# `python -m conformance --update` rewrites this list, and keeps reasons that were edited.
chalf:
- suites: [float32, bfloat16, int64, bool, complex64, gradients]
  outcome: falls back
  reason: XLA has no complex32, so the conversion runs in eager
linalg.lstsq.grad_oriented:
- suites: [gradients]
  outcome: falls back
  reason: aten::linalg_lstsq runs in eager
matrix_exp:
- suites: [bfloat16]
  outcome: wrong
  reason: eager gives NaN for a finite matrix, and the device gives finite values
nn.functional.linear_cross_entropy.chunked:
- suites: [bfloat16, gradients]
  outcome: falls back
  reason: torch_nn::_linear_cross_entropy_batch_chunked runs in eager
nn.functional.linear_cross_entropy.chunked_none:
- suites: [bfloat16, gradients]
  outcome: falls back
  reason: torch_nn::_linear_cross_entropy_batch_chunked_no_reduction runs in eager
sparse.mm.reduce:
- suites: [float32, bfloat16, gradients]
  outcome: raises
  reason: 'NotImplementedError: the lazy device holds only dense tensors'
sparse.sampled_addmm:
- suites: [float32, complex64, gradients]
  outcome: raises
  reason: 'NotImplementedError: the lazy device holds only dense tensors'
to_sparse:
- suites: [float32, bfloat16, int64, bool, complex64, gradients]
  outcome: raises
  reason: 'NotImplementedError: the lazy device holds only dense, unquantized tensors'
