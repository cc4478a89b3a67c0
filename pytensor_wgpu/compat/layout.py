"""The modules that a program can import as `torch` and `torchvision`, and where their names come from."""

from __future__ import annotations

from . import layout_nn

_GRAD_MODES = "core.modes: no_grad enable_grad set_grad_enabled inference_mode"

# A source is a module of this library, which gives its `__all__`, or "module: some names". Later ones win.
MODULES: dict[str, list[str]] = {
    "torch": [
        *layout_nn.TOP_LEVEL,
        "",
        "compat.pytorch.factories",
        "compat.pytorch.functions",
        "compat.pytorch.foreach",
        "compat.pytorch.maths",
        "compat.pytorch.shorthands",
        "compat.pytorch.dtypes",
        "compat.pytorch.samplers",
        "compat.pytorch.settings",
        "compat.pytorch.version: __version__",
        "compat.pytorch.random: seed initial_seed get_rng_state set_rng_state",
        "compat.pytorch.compiler: compile _assert _assert_async _check sym_int sym_float sym_max sym_min",
        "compat.pytorch.cuda: OutOfMemoryError Event Stream set_default_device",
        "compat.pytorch.serialization: save UntypedStorage",
        "compat.pytorch.tools: from_dlpack to_dlpack",
        "compat.pytorch.absent",
        "compat.pytorch.internals: get_device_module",
        "compat.pytorch.library: ops",
        "compat.pytorch.futures: Future",
        "compat.pytorch.jit: ScriptModule",
        ": __file__",
        "func: vmap",
        "autograd: is_anomaly_enabled",
        "compat.pytorch.autograd: is_inference_mode_enabled",
    ],
    # Autograd
    "torch.autograd": [
        "autograd",
        "compat.pytorch.autograd",
        _GRAD_MODES,
        "compat.pytorch.internals: _profiler_enabled",
    ],
    "torch.autograd.anomaly_mode": ["autograd.anomaly_mode"],
    "torch.autograd.forward_ad": ["compat.pytorch.autograd: unpack_dual"],
    "torch.autograd.function": ["autograd.function", "compat.pytorch.autograd: InplaceFunction"],
    "torch.autograd.functional": ["autograd.functional"],
    "torch.autograd.grad_mode": [_GRAD_MODES],
    "torch.autograd.profiler": ["compat.pytorch.autograd: record_function profile emit_nvtx"],
    "torch.autograd.variable": ["compat.pytorch.autograd"],
    "torch.func": ["func"],
    # Maths
    "torch.linalg": ["linalg"],
    "torch.fft": ["fft"],
    "torch.special": ["special"],
    "torch.return_types": ["compat.pytorch.return_types"],
    "torch.functional": [": einsum tensordot meshgrid broadcast_tensors cdist norm split unique Tensor"],
    # Layers
    **layout_nn.MODULES,
    # Optimizers
    "torch.optim": ["optim", "compat.pytorch.optim: Adafactor SparseAdam"],
    "torch.optim.optimizer": ["compat.pytorch.optim"],
    "torch.optim.lr_scheduler": ["optim.lr_scheduler", "optim.lr_scheduler: _LRScheduler Optimizer"],
    "torch.utils._foreach_utils": ["compat.pytorch.optim: _group_tensors_by_device_and_dtype"],
    "torch.optim.swa_utils": ["optim.swa_utils"],
    "torch.optim.lbfgs": ["optim: LBFGS Optimizer", "compat.pytorch.lbfgs"],
    "torch.optim.sgd": ["optim: SGD Optimizer"],
    "torch.optim.asgd": ["optim: ASGD Optimizer"],
    "torch.optim.adam": ["optim: Adam Optimizer"],
    "torch.optim.adamw": ["optim: AdamW Optimizer"],
    "torch.optim.adamax": ["optim: Adamax Optimizer"],
    "torch.optim.nadam": ["optim: NAdam Optimizer"],
    "torch.optim.radam": ["optim: RAdam Optimizer"],
    "torch.optim.rmsprop": ["optim: RMSprop Optimizer"],
    "torch.optim.adadelta": ["optim: Adadelta Optimizer"],
    "torch.optim.adagrad": ["optim: Adagrad Optimizer"],
    "torch.optim.rprop": ["optim: Rprop Optimizer"],
    # Distributions
    "torch.distributions": ["distributions"],
    "torch.distributions.constraints": [
        "distributions.constraints",
        "distributions.constraints: _Real _Interval _GreaterThan _LessThan _IndependentConstraint",
        "distributions.constraints: _CorrCholesky _GreaterThanEq _IntegerInterval _PositiveDefinite _Simplex",
    ],
    "torch.distributions.kl": ["distributions.kl", "distributions.kl: _KL_REGISTRY"],
    "torch.distributions.transforms": [
        "distributions.transforms",
        "distributions.transform: _InverseTransform",
    ],
    "torch.distributions.utils": [
        "distributions.utils",
        "distributions.utils: tril_matrix_to_vec vec_to_tril_matrix",
        "compat.pytorch.distributions",
    ],
    "torch.distributions.relaxed_bernoulli": [
        "distributions.transformed: RelaxedBernoulli LogitRelaxedBernoulli",
    ],
    "torch.distributions.relaxed_categorical": [
        "distributions.transformed: RelaxedOneHotCategorical ExpRelaxedCategorical",
    ],
    "torch.distributions.distribution": ["distributions: Distribution"],
    "torch.distributions.bernoulli": ["distributions: Bernoulli"],
    "torch.distributions.beta": ["distributions: Beta"],
    "torch.distributions.binomial": ["distributions: Binomial"],
    "torch.distributions.categorical": ["distributions: Categorical"],
    "torch.distributions.cauchy": ["distributions: Cauchy"],
    "torch.distributions.chi2": ["distributions: Chi2"],
    "torch.distributions.dirichlet": ["distributions: Dirichlet"],
    "torch.distributions.exponential": ["distributions: Exponential"],
    "torch.distributions.gamma": ["distributions: Gamma"],
    "torch.distributions.geometric": ["distributions: Geometric"],
    "torch.distributions.gumbel": ["distributions: Gumbel"],
    "torch.distributions.half_cauchy": ["distributions: HalfCauchy"],
    "torch.distributions.half_normal": ["distributions: HalfNormal"],
    "torch.distributions.independent": ["distributions: Independent"],
    "torch.distributions.laplace": ["distributions: Laplace"],
    "torch.distributions.log_normal": ["distributions: LogNormal"],
    "torch.distributions.mixture_same_family": ["distributions: MixtureSameFamily"],
    "torch.distributions.multinomial": ["distributions: Multinomial"],
    "torch.distributions.multivariate_normal": ["distributions: MultivariateNormal"],
    "torch.distributions.negative_binomial": ["distributions: NegativeBinomial"],
    "torch.distributions.normal": ["distributions: Normal"],
    "torch.distributions.one_hot_categorical": [
        "distributions: OneHotCategorical OneHotCategoricalStraightThrough"
    ],
    "torch.distributions.poisson": ["distributions: Poisson"],
    "torch.distributions.studentT": ["distributions: StudentT"],
    "torch.distributions.transformed_distribution": ["distributions: TransformedDistribution"],
    "torch.distributions.uniform": ["distributions: Uniform"],
    "torch.distributions.weibull": ["distributions: Weibull"],
    "torch.distributions.continuous_bernoulli": ["distributions: ContinuousBernoulli"],
    "torch.distributions.exp_family": ["distributions: ExponentialFamily"],
    "torch.distributions.fishersnedecor": ["distributions: FisherSnedecor"],
    "torch.distributions.inverse_gamma": ["distributions: InverseGamma"],
    "torch.distributions.kumaraswamy": ["distributions: Kumaraswamy"],
    "torch.distributions.lkj_cholesky": ["distributions: LKJCholesky"],
    "torch.distributions.logistic_normal": ["distributions: LogisticNormal"],
    "torch.distributions.lowrank_multivariate_normal": ["distributions: LowRankMultivariateNormal"],
    "torch.distributions.pareto": ["distributions: Pareto"],
    "torch.distributions.von_mises": ["distributions: VonMises"],
    "torch.distributions.wishart": ["distributions: Wishart"],
    "torch.distributions.constraint_registry": [
        "distributions.registry: biject_to transform_to ConstraintRegistry"
    ],
    # Data
    "torch.utils": [],
    "torch.utils.data": ["utils.data", "compat.pytorch.data"],
    "torch.utils.data.dataloader": [
        "utils.data",
        "compat.pytorch.data: _BaseDataLoaderIter _collate_fn_t _worker_init_fn_t",
    ],
    "torch.utils.data.dataset": ["utils.data.datasets", "utils.data.datasets: T_co"],
    "torch.utils.data.sampler": ["utils.data.samplers"],
    "torch.utils.data.distributed": ["utils.data: DistributedSampler Sampler Dataset"],
    "torch.utils.data._utils": [],
    "torch.utils.data._utils.collate": ["utils.data.collation"],
    "torch.utils.data._utils.worker": ["utils.data.workers"],
    # Tools
    "torch.utils.checkpoint": [
        "utils.checkpoint",
        "compat.pytorch.autograd: get_device_states set_device_states detach_variable",
    ],
    "torch.utils.tensorboard": ["utils.tensorboard"],
    "torch.utils.tensorboard.writer": ["utils.tensorboard"],
    "torch.utils.tensorboard.summary": ["utils.tensorboard: hparams"],
    "torch.utils._pytree": ["compat.pytorch.pytree"],
    "torch.utils.dlpack": ["compat.pytorch.tools: from_dlpack to_dlpack"],
    "torch._utils": [
        "compat.pytorch.tools: _flatten_dense_tensors _unflatten_dense_tensors",
        "compat.pytorch.internals: _element_size",
    ],
    "torch.overrides": [
        "compat.pytorch.tools: has_torch_function has_torch_function_unary has_torch_function_variadic",
        "compat.pytorch.tools: handle_torch_function is_tensor_like TorchFunctionMode",
    ],
    "torch.testing": ["compat.pytorch.testing"],
    "torch.types": ["compat.pytorch.type_names"],
    # Files
    "torch.serialization": ["compat.pytorch.serialization"],
    "torch.onnx": ["compat.pytorch.onnx"],
    "torch.export": ["compat.pytorch.onnx: Dim"],
    "torch.hub": ["compat.pytorch.hub"],
    "torch.utils.model_zoo": ["compat.pytorch.hub: load_url"],
    "safetensors.torch": ["compat.pytorch.safetensors"],
    # Devices
    "torch.amp": ["amp"],
    "torch.amp.autocast_mode": ["amp"],
    "torch.amp.grad_scaler": ["amp: GradScaler"],
    "torch.cuda": [
        "cuda",
        "compat.pytorch.cuda",
        "compat.pytorch.random: seed initial_seed get_rng_state set_rng_state",
        "compat.pytorch.random: get_rng_state_all set_rng_state_all",
    ],
    "torch.cuda.amp": ["amp", "compat.pytorch.cuda: autocast GradScaler"],
    "torch.cuda.amp.autocast_mode": ["amp", "compat.pytorch.cuda: autocast"],
    "torch.cuda.amp.grad_scaler": ["compat.pytorch.cuda: GradScaler"],
    "torch.cuda.random": [
        "compat.pytorch.random",
        "compat.pytorch.random: get_rng_state_all set_rng_state_all",
        "cuda: manual_seed manual_seed_all",
    ],
    "torch.cuda.nvtx": ["compat.pytorch.cuda: range_push range_pop mark"],
    "torch.accelerator": [
        "cuda: is_available device_count synchronize empty_cache memory_allocated max_memory_allocated",
        "cuda: reset_peak_memory_stats",
        "compat.pytorch.cuda: current_accelerator current_stream current_device_index current_device_idx",
        "compat.pytorch.cuda: set_device_index set_device_idx",
    ],
    "torch.cpu": ["compat.pytorch.internals: is_available device_count synchronize"],
    "torch.cpu.amp": ["compat.pytorch.internals: autocast"],
    "torch.mps": ["compat.pytorch.settings: is_available device_count"],
    "torch.xpu": ["compat.pytorch.settings: is_available device_count"],
    "torch.backends": [],
    "torch.backends.cuda": [
        "compat.pytorch.settings: is_built matmul sdp_kernel SDPBackend flash_sdp_enabled",
        "compat.pytorch.settings: mem_efficient_sdp_enabled enable_flash_sdp enable_math_sdp",
        "compat.pytorch.settings: enable_mem_efficient_sdp enable_cudnn_sdp",
    ],
    "torch.backends.cudnn": [
        "compat.pytorch.settings: is_available version flags enabled",
        "compat.pytorch.settings: benchmark deterministic allow_tf32 conv rnn",
    ],
    **{
        f"torch.backends.{name}": ["compat.pytorch.settings: is_available is_built enabled"]
        for name in ("mps", "mkl", "mkldnn", "openmp", "opt_einsum")
    },
    "torch.nn.attention": ["compat.pytorch.settings: SDPBackend sdpa_kernel"],
    "torch.random": ["compat.pytorch.random"],
    "torch.version": ["compat.pytorch.version"],
    "torch.torch_version": ["compat.pytorch.version: TorchVersion __version__"],
    # One process
    "torch.distributed": ["compat.pytorch.distributed"],
    "torch.distributed.distributed_c10d": ["compat.pytorch.distributed"],
    "torch.distributed.nn": [],
    "torch.distributed.fsdp": ["compat.pytorch.absent: FullyShardedDataParallel"],
    "torch.distributed.tensor": [
        "compat.pytorch.absent: DTensor",
        "compat.pytorch.internals: Placement Replicate Shard Partial",
    ],
    "torch.multiprocessing": [
        "compat.pytorch.distributed: spawn set_sharing_strategy cpu_count current_process",
        "compat.pytorch.distributed: set_start_method get_start_method",
    ],
    "torch.nn.parallel": ["compat.pytorch.distributed: DataParallel DistributedDataParallel data_parallel"],
    "torch.nn.parallel.data_parallel": ["compat.pytorch.distributed: DataParallel data_parallel"],
    "torch.nn.parallel.distributed": ["compat.pytorch.distributed: DistributedDataParallel"],
    # Compilers
    "torch.jit": ["compat.pytorch.jit"],
    "torch.jit.annotations": ["compat.pytorch.jit: List Dict Tuple Optional"],
    "torch.compiler": ["compat.pytorch.compiler"],
    "torch._dynamo": ["compat.pytorch.compiler"],
    "torch._dynamo.eval_frame": ["compat.pytorch.compiler: OptimizedModule"],
    "torch._inductor": ["compat.pytorch.compiler: config"],
    "torch._C": [
        "compat.pytorch.compiler: _log_api_usage_once _get_tracing_state _are_functorch_transforms_active",
        "compat.pytorch.absent: Value",
        "compat.pytorch.internals: _get_accelerator _get_privateuse1_backend_name _cuda_isInBadFork",
        "compat.pytorch.internals: DisableTorchFunctionSubclass",
        ": Generator",
    ],
    "torch._C._nn": ["compat.pytorch.internals: _parse_to"],
    "torch._C._functorch": ["compat.pytorch.internals: is_functorch_wrapped_tensor is_batchedtensor"],
    "torch._subclasses": ["compat.pytorch.internals: FakeTensor"],
    "torch._subclasses.fake_tensor": ["compat.pytorch.internals: FakeTensor is_fake unset_fake_temporarily"],
    "torch.utils._python_dispatch": ["compat.pytorch.internals: is_traceable_wrapper_subclass"],
    "torch.utils.flop_counter": ["compat.pytorch.internals: FlopCounterMode"],
    "torch.storage": ["compat.pytorch.serialization: UntypedStorage"],
    "torch._tensor": [": Tensor"],
    "torch.__config__": ["compat.pytorch.internals: show"],
    "torch.library": ["compat.pytorch.library"],
    "torch.futures": ["compat.pytorch.futures"],
    "torch.fx": [
        "compat.pytorch.compiler: wrap",
        "compat.pytorch.absent: Proxy Node Graph GraphModule Tracer symbolic_trace",
    ],
    "torch.nested": ["compat.pytorch.absent: nested_tensor"],
    "torch.profiler": ["compat.pytorch.absent: profile ProfilerActivity"],
    # torchvision
    "torchvision": ["compat.vision"],
    "torchvision.datasets": ["compat.vision.datasets", "compat.vision.folders: DatasetFolder ImageFolder"],
    "torchvision.datasets.cifar": ["compat.vision.datasets: CIFAR10 CIFAR100"],
    "torchvision.datasets.folder": ["compat.vision.folders"],
    "torchvision.datasets.mnist": ["compat.vision.datasets: MNIST FashionMNIST KMNIST"],
    "torchvision.datasets.utils": ["compat.vision.archives"],
    "torchvision.datasets.vision": ["compat.vision.datasets: VisionDataset"],
    **{
        name: [
            *(
                f"compat.vision.{each}"
                for each in ("transforms", "random_geometry", "random_colors", "policies")
            ),
            "compat.vision.geometry: InterpolationMode",
        ]
        for name in ("torchvision.transforms", "torchvision.transforms.transforms")
    },
    "torchvision.transforms.functional": [
        "compat.vision.images",
        "compat.vision.geometry",
        "compat.vision.colors",
    ],
    "torchvision.transforms.v2": ["compat.vision.v2", "compat.vision.geometry: InterpolationMode"],
    "torchvision.transforms.v2.functional": [
        *(f"compat.vision.{each}" for each in ("images", "geometry", "colors")),
        "compat.vision.v2: to_image to_dtype get_size horizontal_flip vertical_flip",
    ],
    "torchvision.utils": ["compat.vision.image_files: make_grid save_image"],
    **{
        name: ["compat.vision.image_files: ImageReadMode read_file read_image decode_image write_png"]
        for name in ("torchvision.io", "torchvision.io.image")
    },
    "torchvision.ops": ["compat.vision.ops"],
    "torchvision.ops.boxes": ["compat.vision.ops: box_area box_convert box_iou generalized_box_iou nms"],
    "torchvision.ops.misc": ["compat.vision.ops: FrozenBatchNorm2d"],
    "torchvision.models": ["compat.vision.models"],
    "torchvision.models.densenet": ["compat.vision.models: DenseNet"],
    "torchvision.models.feature_extraction": [
        "compat.vision.models: create_feature_extractor get_graph_node_names"
    ],
    "torchvision.models.resnet": ["compat.vision.models"],
    "torchvision.models.vgg": ["compat.vision.models"],
}
