"""The attention zoo: attention and sequence layers to train, compare and look inside."""

from .attention_norms import AttentionNorm, SpatialAttentionNorm
from .axes import SwapAxes
from .channels import (
    ChannelIndependentCrossAttention,
    ChannelIndependentEncoder,
    MultiFutureBlock,
    TokenToChannelAttentionBlock,
)
from .complex_channels import ComplexChannelAttention
from .complex_encoder import ComplexTransformerEncoder
from .covariance import CrossCovarianceEncoder, DynamicQueryGenerator, LocalGlobalBlock
from .dictionary import DictionaryAttention
from .diffusion import Diffusion, PlanDenoiser
from .entries import catalog
from .extralonger import Extralonger
from .fields import AutoTokenizer, FieldAwareAttention, MixAttentionMoEBlock, MultiMixAttention
from .forecasters import ClientForecaster, InjectTSTEncoder
from .graph_transformer import GraphTransformerBlock
from .grouped import GatedExpertLinear, GroupedFeedForward, GroupedLinear
from .learned_graph import LearnedGraphAttention
from .learned_memory import HyperAttentionEncoder, LearnedMemoryAttention, LearnedQueryPooling
from .linear import BoundedLinearAttention, GatedLinearAttention
from .motifs import AtomMotifTransformer, Molformer, MotifEncoder, MotifTokens, MultiScalePatchAttention
from .motion import MotionContextBlock, ResidualFeatureEncoder
from .neighbours import GlobalLocalAttention, SampledNeighborGraph
from .ode import ContinuousAttentionBlock, NeuralODEBlock
from .packed import PackedAttention
from .per_token import GroupedHyperNetwork, MixtureFeedForward, PerTokenFeedForward
from .pooling import AdaptiveFeatureSmoothing, AttentionPooling
from .prob_sparse import ProbSparseAttention
from .pyramid import PyramidAttentionBlock
from .query_decoders import MaskedQueryDecoder, PositionGuidedQueryDecoder, ReferringQueryDecoder
from .record_encoders import OneTransEncoder, StackedTargetAttentionEncoder
from .ref_mask import ObjectClusterBlock, RefMaskNetwork
from .relative import RelativeCrossAttention, RelativeSelfAttention
from .relative_stacks import LearnedQueryDecoder, RecurrentMemoryAttention, RelativeDecoder, RelativeEncoder
from .rotary import RotaryEmbedding
from .scenarios import ScenarioQueryGenerator, TaskScenarioFusion
from .shuffled_conv import ShuffledStridedConv
from .siamese import SiameseNormBlock
from .target_attention import TargetToHistoryAttention
from .temporal_query import TemporalQueryAttention
from .tokenizers import FieldTokenizer, ScenarioTokenizer
from .transformer import CrossAttentionStack, IdentityKeyAttentionBlock, TransformerEncoder
from .u_shaped import ConditionedUNetEncoder, UShapedEncoder

# fmt: off
__all__ = [
    "catalog", "AdaptiveFeatureSmoothing", "AtomMotifTransformer", "AttentionNorm", "AttentionPooling",
    "AutoTokenizer", "BoundedLinearAttention", "ChannelIndependentCrossAttention",
    "ChannelIndependentEncoder", "ClientForecaster", "ComplexChannelAttention", "ComplexTransformerEncoder",
    "ConditionedUNetEncoder", "ContinuousAttentionBlock", "CrossAttentionStack", "CrossCovarianceEncoder",
    "DictionaryAttention", "Diffusion", "DynamicQueryGenerator", "Extralonger", "FieldAwareAttention",
    "FieldTokenizer", "GatedExpertLinear", "GatedLinearAttention", "GlobalLocalAttention",
    "GraphTransformerBlock", "GroupedFeedForward", "GroupedHyperNetwork", "GroupedLinear",
    "HyperAttentionEncoder", "IdentityKeyAttentionBlock", "InjectTSTEncoder", "LearnedGraphAttention",
    "LearnedMemoryAttention", "LearnedQueryDecoder", "LearnedQueryPooling", "LocalGlobalBlock",
    "MaskedQueryDecoder", "MixAttentionMoEBlock", "MixtureFeedForward", "Molformer", "MotifEncoder",
    "MotifTokens", "MotionContextBlock", "MultiFutureBlock", "MultiMixAttention", "MultiScalePatchAttention",
    "NeuralODEBlock", "ObjectClusterBlock", "OneTransEncoder", "PackedAttention", "PerTokenFeedForward",
    "PlanDenoiser", "PositionGuidedQueryDecoder", "ProbSparseAttention", "PyramidAttentionBlock",
    "RecurrentMemoryAttention", "RefMaskNetwork", "ReferringQueryDecoder", "RelativeCrossAttention",
    "RelativeDecoder", "RelativeEncoder", "RelativeSelfAttention", "ResidualFeatureEncoder",
    "RotaryEmbedding", "SampledNeighborGraph", "ScenarioQueryGenerator", "ScenarioTokenizer",
    "ShuffledStridedConv", "SiameseNormBlock", "SpatialAttentionNorm", "StackedTargetAttentionEncoder",
    "SwapAxes", "TargetToHistoryAttention", "TaskScenarioFusion", "TemporalQueryAttention",
    "TokenToChannelAttentionBlock", "TransformerEncoder", "UShapedEncoder",
]
# fmt: on
