"""The part of `layout.MODULES` under `torch.nn`."""

from __future__ import annotations

_OWN = "compat.pytorch.layers"
_LAYER_MODULES = {
    "activation": ["nn.activations", "nn: MultiheadAttention"],
    "batchnorm": ["nn.norms", "nn.norms: _NormBase _BatchNorm", "nn.lazy"],
    "channelshuffle": ["nn: ChannelShuffle"],
    "container": ["nn.containers"],
    "conv": [
        "nn.convolution",
        "nn.convolution: _ConvNd _ConvTransposeNd",
        "nn.lazy",
        f"{_OWN}: _ConvTransposeMixin _single _pair _triple _size_1_t _size_2_t _size_3_t",
    ],
    "distance": ["nn: CosineSimilarity PairwiseDistance"],
    "dropout": ["nn.dropout", "nn.dropout: _DropoutNd"],
    "flatten": ["nn: Flatten Unflatten"],
    "fold": ["nn: Fold Unfold"],
    "instancenorm": ["nn.norms", "nn.norms: _InstanceNorm", "nn.lazy"],
    "lazy": ["nn.lazy: LazyModuleMixin"],
    "linear": ["nn: Identity Linear Bilinear LazyLinear", f"{_OWN}: NonDynamicallyQuantizableLinear"],
    "loss": ["nn.losses", "nn.margin_losses", "nn.losses: _Loss _WeightedLoss"],
    "module": [
        "nn.hooks: RemovableHandle",
        f"{_OWN}: _IncompatibleKeys _addindent register_module_forward_pre_hook register_module_forward_hook",
        f"{_OWN}: register_module_full_backward_hook T _EXTRA_STATE_KEY_SUFFIX",
    ],
    "normalization": ["nn: LayerNorm GroupNorm RMSNorm LocalResponseNorm", f"{_OWN}: _shape_t"],
    "padding": ["nn.padding"],
    "pixelshuffle": ["nn: PixelShuffle PixelUnshuffle"],
    "pooling": ["nn.pooling", f"{_OWN}: _MaxPoolNd _AdaptiveAvgPoolNd _AdaptiveMaxPoolNd"],
    "rnn": ["nn.recurrent", "nn.utils.rnn: PackedSequence"],
    "sparse": ["nn: Embedding EmbeddingBag"],
    "transformer": [
        "nn.transformer",
        "nn: MultiheadAttention Linear Dropout LayerNorm ModuleList",
        f"{_OWN}: _get_activation_fn _get_clones",
    ],
    "upsampling": ["nn: Upsample UpsamplingNearest2d UpsamplingBilinear2d"],
    "utils": [
        f"{_OWN}: _ntuple _single _pair _triple _quadruple _reverse_repeat_tuple",
        f"{_OWN}: consume_prefix_in_state_dict_if_present",
    ],
}

# These ops are also directly under `torch`.
TOP_LEVEL = [
    "functional: conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d bilinear",
    "functional: max_pool1d max_pool2d avg_pool1d adaptive_avg_pool1d layer_norm rms_norm group_norm",
    "functional: cosine_similarity pairwise_distance pdist pixel_shuffle pixel_unshuffle channel_shuffle",
    "functional: prelu selu celu threshold",
    "nn.utils.parametrizations: norm_except_dim",
    f"{_OWN}: _weight_norm",
]

MODULES: dict[str, list[str]] = {
    "torch.nn": ["nn", "compat.pytorch.distributed: DataParallel"],
    "torch.nn._reduction": [f"{_OWN}: get_enum legacy_get_string"],
    "torch.nn.common_types": [
        f"{_OWN}: _size_any_t _size_1_t _size_2_t _size_3_t _size_4_t _size_6_t _size_any_opt_t",
        f"{_OWN}: _size_2_opt_t _size_3_opt_t _ratio_any_t _ratio_2_t _ratio_3_t",
    ],
    "torch.nn.functional": [
        "functional",
        "compat.pytorch.tools: has_torch_function has_torch_function_unary has_torch_function_variadic",
        "compat.pytorch.tools: handle_torch_function",
        "core: Tensor",
        f"{_OWN}: relu_ leaky_relu_ elu_ selu_ hardtanh_ threshold_ upsample upsample_nearest",
        f"{_OWN}: upsample_bilinear _single _pair _triple _Reduction softmax log_softmax softmin",
    ],
    "torch.nn.init": [
        "nn.init",
        "nn.init: _calculate_fan_in_and_fan_out _calculate_correct_fan",
        f"{_OWN}: uniform normal constant eye dirac xavier_uniform xavier_normal kaiming_uniform",
        f"{_OWN}: kaiming_normal orthogonal _no_grad_uniform_ _no_grad_normal_ _no_grad_trunc_normal_",
    ],
    "torch.nn.modules": ["nn"],
    **{f"torch.nn.modules.{name}": ["nn: Module Parameter", *each] for name, each in _LAYER_MODULES.items()},
    "torch.nn.parameter": ["nn.parameter", "nn.parameter: is_lazy", f"{_OWN}: UninitializedTensorMixin"],
    "torch.nn.utils": [
        "nn.utils",
        "nn.utils: weight_norm spectral_norm",
        f"{_OWN}: clip_grad_norm skip_init fuse_conv_bn_eval fuse_conv_bn_weights",
        f"{_OWN}: get_total_norm clip_grads_with_norm_",
    ],
    "torch.nn.utils.clip_grad": ["nn.utils: clip_grad_norm_ clip_grad_value_", f"{_OWN}: clip_grad_norm"],
    "torch.nn.utils.convert_parameters": ["nn.utils: parameters_to_vector vector_to_parameters"],
    "torch.nn.utils.fusion": [f"{_OWN}: fuse_conv_bn_eval fuse_conv_bn_weights"],
    "torch.nn.utils.parametrizations": [
        "nn.utils.parametrizations",
        "nn.utils.parametrizations: _WeightNorm _SpectralNorm",
    ],
    "torch.nn.utils.parametrize": ["nn.utils.parametrize"],
    "torch.nn.utils.rnn": ["nn.utils.rnn"],
    "torch.nn.utils.spectral_norm": [
        "nn.utils.weight_hooks: SpectralNorm spectral_norm remove_spectral_norm"
    ],
    "torch.nn.utils.stateless": ["func: functional_call", f"{_OWN}: _reparametrize_module"],
    "torch.nn.utils.weight_norm": ["nn.utils.weight_hooks: WeightNorm weight_norm remove_weight_norm"],
    "torch.utils.hooks": ["nn.hooks: RemovableHandle"],
}
