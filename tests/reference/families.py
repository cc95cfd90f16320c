"""A tiny random model of each family, with a tokenizer that is trained on the spot."""

import copy
import functools
import json
import random

import gguf
import tokenizers
import torch
import transformers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

ROWS = 512
PROMPT = "the quick brown fox and 12 lazy dogs jump over it, then they all go home again"
WORDS = """It's they'RE Don't naïve Straße ÉCOLE e.g. 3.14159 2026 1,000,000
x_1 += f(y); </div> #include https://example.org/a?b=c ... !!! -- $5 50% “so”
日本語の文 中文 한국어 привет мир ελληνικά العربية हिन्दी 🙂 👍🏽 ½ Ⅷ ﬁ"""
TEMPLATE = "{% for m in messages %}{{ m.content }}<stop>{% endfor %}"
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BODY = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
BODY |= {"num_attention_heads": 4, "max_position_embeddings": 256}
DECODER = BODY | {"num_key_value_heads": 2, "rms_norm_eps": 1e-3}
GEMMA = DECODER | {"head_dim": 32, "sliding_window": 8}
EXPERTS = {"num_experts": 4, "moe_intermediate_size": 32}
FACTORS = {"short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5], "long_factor": [2.0] * 6}
LINEAR = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2}


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **more}}


YARN = rope("yarn", factor=4.0, original_max_position_embeddings=64)
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"rope_theta": 5e5, "original_max_position_embeddings": 8192}
GEMMA3_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 9000.0},
}
# The class, its tokenizer and its settings.
CASES = {
    "llama": ("LlamaForCausalLM", "digits", DECODER | rope("default") | {"head_dim": 32}),
    "llama-tied": ("LlamaForCausalLM", "pieces", DECODER | {"tie_word_embeddings": True}),
    "llama-bias": (
        "LlamaForCausalLM",
        "words",
        DECODER | {"attention_bias": True, "mlp_bias": True},
    ),
    "llama3": (
        "LlamaForCausalLM",
        "digits",
        DECODER | rope("llama3", **LLAMA3) | {"max_position_embeddings": 16384},
    ),
    "llama-linear": ("LlamaForCausalLM", "digits", DECODER | rope("linear", factor=4.0)),
    "llama-yarn": ("LlamaForCausalLM", "digits", DECODER | YARN),
    "mistral": ("MistralForCausalLM", "pieces", DECODER | {"sliding_window": 128}),
    "mixtral": ("MixtralForCausalLM", "pieces", DECODER | {"num_local_experts": 4}),
    "qwen2": ("Qwen2ForCausalLM", "qwen", DECODER | YARN),
    "qwen3": ("Qwen3ForCausalLM", "qwen", DECODER | {"head_dim": 32}),
    "qwen3_moe": (
        "Qwen3MoeForCausalLM",
        "qwen",
        DECODER | EXPERTS | {"num_experts_per_tok": 2, "norm_topk_prob": True},
    ),
    "qwen3_5": (
        "Qwen3_5ForCausalLM",
        "qwen",
        DECODER | LINEAR | {"linear_num_value_heads": 6, "num_hidden_layers": 4},
    ),
    "qwen3_5_moe": (
        "Qwen3_5MoeForCausalLM",
        "qwen",
        {key: one for key, one in DECODER.items() if key != "intermediate_size"}
        | LINEAR
        | EXPERTS
        | {"num_experts_per_tok": 2, "linear_num_value_heads": 2, "num_hidden_layers": 4},
    ),
    "phi3": ("Phi3ForCausalLM", "pieces", DECODER | {"original_max_position_embeddings": 256}),
    "phi3-long": (
        "Phi3ForCausalLM",
        "pieces",
        DECODER
        | rope("longrope", partial_rotary_factor=0.75, **FACTORS)
        | {"original_max_position_embeddings": 256, "max_position_embeddings": 1024},
    ),
    "gemma2": ("Gemma2ForCausalLM", "gemma", GEMMA | {"query_pre_attn_scalar": 32}),
    "gemma3": (
        "Gemma3ForCausalLM",
        "gemma",
        GEMMA
        | {
            "query_pre_attn_scalar": 32,
            "num_hidden_layers": 4,
            "rope_parameters": GEMMA3_ROPE,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
        },
    ),
    "gemma4": (
        "Gemma4ForCausalLM",
        "gemma",
        GEMMA
        | {
            "global_head_dim": 64,
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": ROWS,
        },
    ),
    "gemma4-moe": (
        "Gemma4ForCausalLM",
        "gemma",
        GEMMA
        | EXPERTS
        | {
            "global_head_dim": 64,
            "enable_moe_block": True,
            "top_k_experts": 2,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "hidden_size_per_layer_input": 0,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
    "gpt2": (
        "GPT2LMHeadModel",
        "words",
        {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256},
    ),
    "bert": ("BertModel", "wordpiece", BODY),
    "xlm_roberta": (
        "XLMRobertaModel",
        "unigram",
        BODY | {"type_vocab_size": 1, "max_position_embeddings": 258},
    ),
}


def texts(count, seed=0):
    """Words, numbers, code, other scripts and odd spaces."""
    pieces = f"{PROMPT} {WORDS}".split()
    gaps = [" "] * 12 + ["", "  ", "   ", "\n", "\n\n", "\t", " \n", ", ", ". "]
    rng = random.Random(seed)
    return [
        "".join(rng.choice(pieces) + rng.choice(gaps) for _ in range(rng.randint(1, 20)))
        for _ in range(count)
    ]


def framed(made, first, last=None):
    tokens = [(token, made.token_to_id(token)) for token in (first, last) if token]
    single = " ".join(filter(None, (first, "$A", last)))
    made.post_processor = processors.TemplateProcessing(single, special_tokens=tokens)


def byte_pairs(kind, options):
    made = tokenizers.Tokenizer(models.BPE())
    before = {"words": [], "digits": [pre_tokenizers.Digits(True)]}.get(kind)
    split = [pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated")] if before is None else before
    level = pre_tokenizers.ByteLevel(False, use_regex=before is not None)
    made.pre_tokenizer, made.decoder = (
        pre_tokenizers.Sequence([*split, level]),
        decoders.ByteLevel(),
    )
    made.train_from_iterator(
        texts(200), trainers.BpeTrainer(initial_alphabet=level.alphabet(), **options)
    )
    return made


def sentence_pairs(kind, options):
    made = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    made.pre_tokenizer = pre_tokenizers.Metaspace()
    made.train_from_iterator(PROMPT.split() * 3, trainers.BpeTrainer(**options))
    whole = json.loads(made.to_str())
    vocabulary = whole["model"]["vocab"]
    for token in [f"<0x{byte:02X}>" for byte in range(256)] + ["\n"]:
        vocabulary[token] = len(vocabulary)
    made = tokenizers.Tokenizer.from_str(json.dumps(whole | {"pre_tokenizer": None}))
    first = [normalizers.Prepend("▁")] * (kind == "pieces")
    made.normalizer = normalizers.Sequence([*first, normalizers.Replace(" ", "▁")])
    framed(made, "<s>")
    return made


@functools.cache
def tokenizer(kind):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<stop>"]
    options = {"vocab_size": ROWS - 12, "special_tokens": special, "show_progress": False}
    if kind == "wordpiece":
        made = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        made.normalizer = normalizers.BertNormalizer()
        made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        made.train_from_iterator(texts(200), trainers.WordPieceTrainer(**options))
    elif kind == "unigram":
        made = tokenizers.Tokenizer(models.Unigram())
        splits = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        made.pre_tokenizer = pre_tokenizers.Sequence(splits)
        made.train_from_iterator(texts(200), trainers.UnigramTrainer(unk_token="<unk>", **options))
    else:
        made = (sentence_pairs if kind in ("pieces", "gemma") else byte_pairs)(kind, options)
    if kind in ("wordpiece", "unigram"):
        framed(made, "<s>", "</s>")
    made.add_tokens(["<think>"])
    return made


def save(case, folder, dtype=torch.float32, rows=ROWS, **changes):
    """Weights of the usual size would hide a wrong norm or rotation, so these are larger."""
    name, kind, settings = CASES[case]
    made = getattr(transformers, name)
    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    sizes = {key: rows for key in ["vocab_size", *settings] if key.startswith("vocab_size")}
    config = made.config_class(**copy.deepcopy(settings) | ids | changes | sizes)
    model = made(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * (
                0.1 if weight.ndim == 1 else weight.shape[-1] ** -0.5 / 2
            )
    if model.can_generate():
        model.generation_config.eos_token_id = [2, 4]
    model.to(dtype).save_pretrained(folder)
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    own = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer(kind), **tokens)
    own.chat_template = TEMPLATE if model.can_generate() else None
    own.save_pretrained(folder)
    return model


def ids_of(folder, text):
    own = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    own.no_padding(), own.no_truncation()
    return (
        [one.ids for one in own.encode_batch(text)]
        if isinstance(text, list)
        else own.encode(text).ids
    )


def output_of(model, folder, prompt=PROMPT):
    """The last token's logits, or each token's embedding."""
    with torch.no_grad():
        output = model(torch.tensor([ids_of(folder, prompt)]))
    return output.logits[0, -1] if model.can_generate() else output.last_hidden_state[0]


def load(folder):
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    options = {"dtype": torch.float32, "output_loading_info": True, "attn_implementation": "eager"}
    model, problems = getattr(transformers, name).from_pretrained(folder, **options)
    assert all(key.startswith("pooler.") for key in problems["missing_keys"])
    return model


def error_of(found, expected):
    found, expected = torch.as_tensor(found).double(), torch.as_tensor(expected).double()
    return float((found - expected).norm() / expected.norm())


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}


def without_our_keys(statedict, path):
    """As another converter would have written it."""
    words = [
        ("--metadata", f"{key}:none=") for key in keys_of(path) if key.startswith("statedict.")
    ]
    statedict("convert", path, bare := path.with_name("bare.gguf"), *sum(words, ()))
    return bare
