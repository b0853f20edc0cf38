# Shards a 7B or 13B model over one machine's GPUs. NOT RUN on a GPU or on a model of that size.
# accelerate launch --config_file examples/fsdp.yaml --num_processes 8 -m ccl_fairseq finetune --bf16 ...
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
mixed_precision: bf16
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  # In the place of --gradient_checkpointing; the Trainer refuses both together.
  fsdp_activation_checkpointing: true
  fsdp_cpu_ram_efficient_loading: true
  # Whole, so that from_pretrained opens the checkpoints too. The final model is whole either way.
  fsdp_state_dict_type: FULL_STATE_DICT
