// The ATen operators that a graph may call, beside those that ATen tags as pointwise. The exporter
// writes any other in terms of these. A name is added only if tests/fuzz/mutating.py finds no fault
// in it that aten_checks.cc does not stop.
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

// Each stands between spaces. Those that start with an underscore have no public equal.
constexpr std::string_view kAllowedNames =
    // Making and converting
    " arange linspace logspace eye full zeros ones full_like zeros_like ones_like new_full"
    " new_zeros new_ones scalar_tensor tril_indices triu_indices hann_window hamming_window"
    " blackman_window bartlett_window kaiser_window to type_as clone contiguous copy fill item"
    " complex polar real imag conj resolve_conj resolve_neg view_as_real view_as_complex"
    " rand randn randint randperm rand_like randn_like randint_like bernoulli normal uniform"
    " multinomial native_dropout"
    // Rearranging
    " alias view reshape flatten unflatten squeeze unsqueeze permute transpose t mT movedim expand"
    " as_strided slice select narrow diagonal diag_embed unfold split split_with_sizes chunk unbind"
    " tensor_split cat stack repeat repeat_interleave tile flip roll rot90 tril triu pad"
    " constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d"
    " replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle channel_shuffle im2col"
    " col2im"
    // Indexing and sorting
    " index index_put index_select index_add index_copy index_fill index_reduce gather take"
    " take_along_dim scatter scatter_add scatter_reduce slice_scatter select_scatter"
    " diagonal_scatter as_strided_scatter masked_fill masked_scatter masked_select where nonzero"
    " nonzero_static embedding embedding_bag one_hot searchsorted bucketize isin sort argsort topk"
    " kthvalue median nanmedian mode quantile nanquantile histc bincount _unique2 unique_dim"
    " unique_consecutive unique_dim_consecutive histogram"
    // Pointwise, though not tagged so in every release
    " __and__ __or__ __xor__ __lshift__ __rshift__ floor_divide rsub square isclose gelu silu elu"
    " selu celu glu mish prelu hardtanh hardsigmoid hardswish hardshrink softshrink leaky_relu"
    " relu6 softplus threshold log_sigmoid"
    // Reducing
    " sum nansum mean nanmean prod amax amin aminmax max min argmax argmin any all count_nonzero"
    " var std var_mean std_mean logsumexp norm linalg_norm linalg_vector_norm linalg_matrix_norm"
    " cumsum cumprod cummax cummin logcumsumexp softmax log_softmax _safe_softmax trace"
    " cosine_similarity pairwise_distance cdist pdist"
    // Products and linear algebra
    " linear bilinear matmul mm bmm mv dot vdot addmm addmv addbmm baddbmm outer einsum tensordot"
    " linalg_cross linalg_det linalg_slogdet linalg_inv linalg_inv_ex linalg_pinv linalg_solve"
    " linalg_solve_ex linalg_solve_triangular triangular_solve cholesky_solve cholesky_inverse"
    " linalg_cholesky linalg_cholesky_ex linalg_qr linalg_svd linalg_svdvals linalg_eig linalg_eigh"
    " linalg_eigvals linalg_eigvalsh linalg_lstsq linalg_lu linalg_lu_factor_ex linalg_matrix_exp"
    " _linalg_det _linalg_slogdet _linalg_svd _linalg_eigh _linalg_solve_ex"
    " _linalg_eigvals linalg_lu_solve linalg_householder_product _trilinear _int_mm"
    " scaled_dot_product_attention"
    // Layers
    " convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
    " layer_norm rms_norm group_norm batch_norm instance_norm max_pool1d max_pool2d max_pool3d"
    " max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices max_unpool2d"
    " max_unpool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d"
    " adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d"
    " upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d"
    " upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa"
    " _upsample_bicubic2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d"
    " _upsample_nearest_exact3d grid_sampler grid_sampler_2d grid_sampler_3d affine_grid_generator"
    // Fourier transforms
    " stft istft fft_fftn fft_ifftn fft_rfftn fft_irfftn fft_fftfreq fft_rfftfreq ";

}  // namespace

bool IsAllowedAten(std::string_view op) {
  constexpr std::string_view kPrefix = "aten::";
  if (!op.starts_with(kPrefix) || absl::StrContains(op, ' ')) return false;
  const size_t dot = std::min(op.find('.'), op.size());
  const std::string_view name = op.substr(kPrefix.size(), dot - kPrefix.size());
  const std::optional<c10::OperatorHandle> handle = c10::Dispatcher::singleton().findSchema(
      {std::string(op.substr(0, dot)), std::string(op.substr(std::min(dot + 1, op.size())))});
  if (!handle || handle->schema().is_mutable()) return false;
  return absl::StrContains(kAllowedNames, absl::StrCat(" ", name, " ")) ||
         (handle->hasTag(at::Tag::pointwise) && !name.starts_with('_'));
}

}  // namespace lengthwise::graph
