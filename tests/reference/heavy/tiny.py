"""A tiny model of any transformers class, and what an adapter makes of its weights."""

import copy

import peft
import torch
import transformers

# By the ends of a config's keys. The first that fits counts.
SIZES = {
    ("num_key_value_heads", "num_kv_heads", "_heads", "n_head", "num_experts_per_tok"): 2,
    ("_experts", "num_groups"): 4,
    ("head_dim", "head_size", "d_kv", "_lora_rank", "state_size"): 16,
    ("moe_intermediate_size", "expert_intermediate_size", "expert_ffn_dim"): 24,
    ("intermediate_size", "ffn_dim", "d_ff", "n_inner", "ffn_hidden_size", "mlp_dim"): 40,
    ("vocab_size", "vocab_size_per_layer_input"): 72,
    ("hidden_size", "d_model", "n_embd", "_dim", "dim", "embedding_size", "hidden_sizes"): 32,
    ("max_position_embeddings", "n_positions", "max_source_positions"): 48,
}
DEPTHS = ("_layers", "n_layer", "depth", "n_layers")
MOST_PARAMETERS = 3_000_000


def shrunk(settings):
    small = {}
    for key, value in settings.items():
        if isinstance(value, dict) and key.endswith("config"):
            value = shrunk(value)
        elif isinstance(value, list) and key.endswith(("layer_types", "layers_block_type")):
            value = [value[0], value[-1]]
        elif type(value) is int and key.endswith("token_id"):
            value = min(value, 3)
        elif type(value) is int and (key.endswith(DEPTHS) or key == "first_k_dense_replace"):
            value = min(value, 1 if "first" in key else 2)
        elif type(value) is int:
            value = min(value, next((n for ends, n in SIZES.items() if key.endswith(ends)), value))
        small[key] = value
    return small


def tiny_model(kind):
    """Raises if the class's config cannot be shrunk so."""
    config = kind.config_class.from_dict(shrunk(kind.config_class().to_dict()))
    with torch.device("meta"):
        if sum(tensor.numel() for tensor in kind(config).state_dict().values()) > MOST_PARAMETERS:
            raise MemoryError
    torch.manual_seed(0)
    model = kind(config)
    for parameter in model.parameters():
        parameter.data = torch.randn_like(parameter) / 4
    return model


def head_of(model):
    """The name of its output layer, or else of its last linear one."""
    layers = {one: name for name, one in model.named_modules() if isinstance(one, torch.nn.Linear)}
    return layers.get(model.get_output_embeddings()) or list(layers.values())[-1]


def trained(base, folder, **settings):
    """Saves an adapter, and gives the weights that its model computes with."""
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(r=2, **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) / 4
    model.save_pretrained(folder)
    # PEFT's merge would also change the layers that are tied to an adapted one.
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, torch.nn.Parameter(parameter.detach().clone()))
    return model.merge_and_unload().state_dict()


def are_close(found, expected):
    return found.keys() == expected.keys() and all(
        one.shape == found[name].shape and torch.allclose(found[name], one, 1e-4, 1e-5, True)
        for name, one in expected.items()
    )


transformers.logging.set_verbosity(transformers.logging.CRITICAL)
transformers.logging.disable_progress_bar()
