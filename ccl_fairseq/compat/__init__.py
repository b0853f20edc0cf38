"""Repairs to fairseq builds, made on import. Nothing outside this package patches fairseq."""

from . import audio, batching, bf16, checkpoints, fast_path, saving

audio.find_audio_beside_config()
audio.read_audio_without_sox()
batching.keep_last_batch()
batching.resume_with_same_batches()
bf16.train_without_tpu()
bf16.save_master_weights()
checkpoints.allow_stock_checkpoints()
checkpoints.save_plain_checkpoints()
checkpoints.override_model_flags()
checkpoints.forget_plugin_paths()
checkpoints.broadcast_without_torch_load()
fast_path.switch_off()
saving.copy_checkpoints_whole()
saving.leave_finished_runs()
