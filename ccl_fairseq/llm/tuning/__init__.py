"""`ccl finetune`: its flags, its run and its folder."""

# The names under which transformers saves a model and its tokenizer, as a regular expression.
MODEL_FILES = (
    r"((generation_|tokenizer_|(pre)?processor_)?config|tokenizer|special_tokens_map|added_tokens|(target_)?vocab"
    r"|normalizer)\.json|merges\.txt|chat_template\.jinja|(source|target)\.spm|(spiece|sentencepiece\.bpe|tokenizer)"
    r"\.model|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
)
