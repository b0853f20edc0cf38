"""Tiny transformers models, synthetic records for them, and `ccl finetune` on both."""

import json
import random

import torch

WORDS = ["red", "green", "blue", "cat", "dog", "bird", "one", "two", "three", "runs", "sleeps"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_DECODER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_DECODER |= {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 8192, "initializer_range": 0.2}
_BOTH = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
CONFIGS = {
    "llama": _DECODER,
    "gemma2": _DECODER,
    "cohere": _DECODER,
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.2},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0},
    "marian": {"d_model": 16, "decoder_start_token_id": 0, "init_std": 0.2, **_BOTH},
    "m2m_100": {"d_model": 16, "decoder_start_token_id": 2, "init_std": 0.2, **_BOTH},
}
NO_DROPOUT = {
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "t5": {"dropout_rate": 0.0},
    "marian": {"dropout": 0.0},
    "m2m_100": {"dropout": 0.0, "attention_dropout": 0.0, "encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0},
}


def tiny_tokenizer(kind="llama"):
    """Return a tokeniser with a token for each byte. It starts a text with <s>, or for an encoder ends it with </s>."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    special = ["<pad>", "<s>", "</s>", "<|turn|>", "<|end|>"]
    types = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(types)}, []))
    backend.add_special_tokens(special)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    form = "$A </s>" if "decoder_start_token_id" in CONFIGS.get(kind, ()) else "<s> $A"
    backend.post_processor = processors.TemplateProcessing(form, special_tokens=[("<s>", 1), ("</s>", 2)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>")


def tiny_model(kind="llama", **settings):
    """Return a tiny transformers model of this architecture, with random weights."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    tokens = {"vocab_size": 261, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(kind, **{**tokens, **CONFIGS[kind], **settings})
    torch.manual_seed(0)
    return (AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM).from_config(config)


def no_dropout(kind="llama"):
    """Return a `tiny_model` without dropout."""
    return tiny_model(kind, **NO_DROPOUT.get(kind, {}))


def write_tiny_model(folder, kind="llama", **settings):
    tiny_model(kind, **settings).save_pretrained(folder)
    tiny_tokenizer(kind).save_pretrained(folder)
    return folder


def alpaca_records(count, seed=0):
    """Return Alpaca records whose task is to reverse a few random words."""
    draw = random.Random(seed)
    sentences = (draw.choices(WORDS, k=draw.randint(1, 4)) for _ in range(count))
    return [
        {"instruction": "Reverse.", "input": " ".join(words), "output": " ".join(words[::-1])} for words in sentences
    ]


def write_records(path, records):
    """Write the records as JSON lines, and return the path."""
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return path


def examples(count, causal=True, seed=0):
    """Return token ids as a user's script has them: prompts and responses of uneven lengths."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        prompt, response = ([draw.randrange(5, 261) for _ in range(draw.randint(2, 9))] for _ in range(2))
        ids, labels = [1, *prompt, *response, 2], [-100] * (1 + len(prompt)) + [*response, 2]
        rows.append({"input_ids": ids, "labels": labels} if causal else {"input_ids": [*prompt, 2], "labels": response})
    return rows


def make_trainer(folder, model, *, train=10, valid=3, kind=None, keywords=None, **settings):
    """Return a trainer with plain SGD, so that a step shows its gradient. Settings may be ccl_* keywords."""
    from transformers import DataCollatorForSeq2Seq, TrainingArguments

    from ccl_fairseq.llm import CCLTrainer

    causal, tokenizer = not model.config.is_encoder_decoder, tiny_tokenizer(model.config.model_type)
    ours = {name: settings.pop(name) for name in list(settings) if name.startswith("ccl_")}
    defaults = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    defaults |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 2, "save_strategy": "no"}
    defaults |= {"use_cpu": True, "disable_tqdm": True, "logging_steps": 1}
    keywords = {"data_collator": DataCollatorForSeq2Seq(tokenizer), "processing_class": tokenizer, **(keywords or {})}
    return (kind or CCLTrainer)(
        model,
        TrainingArguments(str(folder), **defaults | settings),
        train_dataset=examples(train, causal) if isinstance(train, int) else train,
        eval_dataset=examples(valid, causal, seed=1) if isinstance(valid, int) else valid,
        **keywords | ours,
    )


def trained(*args, resume=None, **settings):
    """Return `make_trainer`'s trainer after it has trained."""
    trainer = make_trainer(*args, **settings)
    trainer.train(resume_from_checkpoint=resume and str(resume))
    return trainer


def substituted(model, tokenizer, example, probability, updates, seed=42, index=0):
    """Return the input_ids of one example's second view under substitution, a row for each of the updates."""
    from ccl_fairseq.core import BatchPlan
    from ccl_fairseq.llm.trainer.trainer_settings import TrainerSettings
    from ccl_fairseq.llm.trainer.two_view_loss import TwoViewLoss

    loss = TwoViewLoss(model, tokenizer, TrainerSettings(ccl_substitution_prob=probability), seed)
    batch = {key: torch.tensor([row]) for key, row in example.items()}
    plans = (BatchPlan.unweighted(torch.tensor([index]), num_updates=update) for update in updates)
    return torch.cat([loss.changed_inputs(batch, plan)["input_ids"] for plan in plans])


def with_lora(model, **settings):
    """Return the model with LoRA adapters, by default of rank 2 on every linear layer."""
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(**{"r": 2, "target_modules": "all-linear", **settings}))


def assert_same_weights(first, second, tolerance=1e-5):
    first, second = (getattr(each, "model", each) if hasattr(each, "args") else each for each in (first, second))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=tolerance)


def logged(trainer, key):
    """Return the values that the trainer logged under a key."""
    return [entry[key] for entry in trainer.state.log_history if key in entry]
