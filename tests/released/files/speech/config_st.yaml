audio_root: THIS_FOLDER/speech
audio_beside_config: true
vocab_filename: spm_st.txt
bpe_tokenizer:
  bpe: sentencepiece
  sentencepiece_model: spm_st.model
input_channels: 1
input_feat_per_channel: 80
transforms:
  _train:
  - utterance_cmvn
  - specaugment
  '*':
  - utterance_cmvn
specaugment:
  time_wrap_W: 0
  freq_mask_N: 1
  freq_mask_F: 27
  time_mask_N: 1
  time_mask_T: 100
  time_mask_p: 1.0
