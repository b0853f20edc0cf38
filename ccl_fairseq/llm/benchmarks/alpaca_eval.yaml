# Answers only. The score comes from the official judge.
task: ccl_alpaca_eval
dataset_path: json
dataset_kwargs:
  data_files: {test: "hf://datasets/tatsu-lab/alpaca_eval/alpaca_eval.json"}
test_split: test
output_type: generate_until
doc_to_text: instruction
doc_to_target: instruction
generation_kwargs:
  until: []
  do_sample: false
metric_list:
  - {metric: bypass, aggregation: bypass, higher_is_better: true}
metadata: {version: 1}
