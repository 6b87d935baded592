"""Mixtures of experts from transformers, against the library's own loop over the experts."""

import copy

import pytest
import torch
import transformers
from tiny_models import SIZES, assert_near, in_one_batch, planned, tokenizer
from torch.nn import functional
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from lengthwise.exporter.checking import planning
from lengthwise.exporter.graph.operators import expert_linear
from lengthwise.exporter.sources.description import describe
from lengthwise.exporter.target import Target

EXPERT_LINEAR = torch.ops.lengthwise_export.expert_linear.default
ROWS = [[7], list(range(5, 35)), [9, 8, 7, 6, 5], [11] * 12]

_MIXTURE = {"num_key_value_heads": 1, "head_dim": 8, "num_experts_per_tok": 2, "pad_token_id": 0}
_FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 24},
    "olmoe": {"num_experts": 4, "eos_token_id": 3},
    # Its weights are transposed and interleaved, and have biases.
    "gpt_oss": {"num_local_experts": 4, "sliding_window": 6},
    # It has no gate.
    "nemotron_h": {
        "n_routed_experts": 4,
        "moe_intermediate_size": 24,
        "moe_shared_expert_intermediate_size": 24,
        "layers_block_type": ["attention", "moe"],
    },
}


def mixture(family, **settings):
    torch.manual_seed(0)
    settings = SIZES | _MIXTURE | _FAMILIES[family] | {"use_cache": False} | settings
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    for name, weight in model.named_parameters():
        if name.endswith("proj_bias"):
            torch.nn.init.normal_(weight)
    return model.eval()


def plan_of(model, layout=None, dtype="float32"):
    given = {"input_ids": "(b, l_t)"}, {"input_ids": ROWS[2]}, {"l_t": {"max": 40}}
    description = describe(model, *given, ["last_hidden_state"])
    return planning.plan(description, Target(dtype=dtype), layout)


def eager_answers(model):
    model = copy.deepcopy(model)
    model.set_experts_implementation("eager")
    return [model(torch.tensor([row])).last_hidden_state[0] for row in ROWS]


def answers_of(plan):
    return [outputs[0] for outputs in in_one_batch(plan, [{"input_ids": row} for row in ROWS])]


def calls_of(plan):
    """Those of operators that are not PyTorch's."""
    targets = [node.target for node in plan.program.graph.nodes]
    operators = [x for x in targets if isinstance(x, torch._ops.OpOverload)]
    return [x for x in operators if x.namespace not in ("aten", "prims")]


@pytest.mark.parametrize(
    ("family", "asked", "layout"),
    [
        ("mixtral", None, "packed"),
        ("mixtral", "padded", "padded"),
        ("qwen3_moe", None, "packed"),
        ("olmoe", None, "packed"),
        ("nemotron_h", None, "packed"),
        ("gpt_oss", None, "padded"),
    ],
)
def test_a_mixture_batches_freely(family, asked, layout):
    model = mixture(family)
    plan = plan_of(model, asked)
    assert (plan.annotation.layout, plan.mixing) == (layout, "padded")
    assert EXPERT_LINEAR in calls_of(plan)
    assert {x.namespace for x in calls_of(plan)} == {"lengthwise_export"}
    for actual, expected in zip(answers_of(plan), eager_answers(model), strict=True):
        assert_near(actual, expected)


def test_a_folder_is_exported_as_a_module_is(tmp_path):
    model = mixture("mixtral")
    model.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    plan = planned(tmp_path, "embedding", pooling="lasttoken")
    assert plan.annotation.layout == "packed"
    assert calls_of(plan).count(EXPERT_LINEAR) == 2 * SIZES["num_hidden_layers"]
    for actual, expected in zip(answers_of(plan), eager_answers(model), strict=True):
        assert_near(actual, expected[-1])


def test_the_experts_take_the_precision_of_the_export():
    plan = plan_of(mixture("mixtral", num_hidden_layers=1), dtype="bfloat16")
    calls = plan.program.graph.find_nodes(op="call_function", target=EXPERT_LINEAR)
    assert [call.meta["val"].dtype for call in calls] == [torch.bfloat16] * 2


@pytest.mark.parametrize("implementation", ["eager", "batched_mm"])
def test_the_module_and_the_library_stay_as_they_were(implementation):
    model = mixture("mixtral", num_hidden_layers=1)
    model.set_experts_implementation(implementation)
    experts = model.layers[0].mlp.experts

    def state():
        own = set(vars(experts)), experts.config._experts_implementation
        return own, type(experts).forward, dict(ALL_EXPERTS_FUNCTIONS)

    before = state()
    assert calls_of(plan_of(model)).count(EXPERT_LINEAR) == 2
    assert state() == before


@pytest.mark.parametrize("cells", [(), (0,), (5,), (2, 3, 2)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_each_cell_gets_its_own_expert(cells, has_bias):
    torch.manual_seed(0)
    x, weight, experts = torch.randn(*cells, 6), torch.randn(4, 6, 7).mT, torch.randint(4, cells)
    bias = torch.randn(4, 7) if has_bias else None
    expected = (weight[experts] @ x[..., None])[..., 0] + (bias[experts] if has_bias else 0)
    torch.testing.assert_close(expert_linear(x, weight, bias, experts), expected)
    torch.library.opcheck(
        expert_linear, (x, weight, bias, experts), test_utils=("test_schema", "test_faketensor")
    )


def test_padding_may_hold_anything():
    x, weight, bias = torch.randn(4, 6), torch.randn(2, 7, 6), torch.randn(2, 7)
    x[1:] = torch.nan
    output = expert_linear(x, weight, bias, torch.tensor([1, 1, -1, 2]))
    torch.testing.assert_close(output[0], functional.linear(x[0], weight[1], bias[1]))
    assert not output[2:].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": torch.ones(2, 7, 5)}, r"got \[3, 6\] and \[2, 7, 5\]"),
        ({"bias": torch.ones(7)}, r"a bias of shape \[2, 7\], got \[7\]"),
        ({"experts": torch.zeros(3, 1).long()}, r"experts of shape \[3\]"),
        ({"experts": torch.zeros(3).int()}, "got torch.int32"),
    ],
)
def test_operands_that_do_not_fit_are_refused(change, message):
    operands = {"input": torch.ones(3, 6), "weight": torch.ones(2, 7, 6), "bias": None}
    with pytest.raises(RuntimeError, match=message):
        expert_linear(**operands | {"experts": torch.zeros(3).long()} | change)
