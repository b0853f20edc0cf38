# The harness's humaneval is greedy pass@1, and fetches its metric from the hub.
task: ccl_humaneval
dataset_path: openai/openai_humaneval
test_split: test
unsafe_code: true
output_type: generate_until
# Many tokenisers join a line feed to the indentation after it, so to them a lone one says that the function has ended.
doc_to_text: "{{prompt.rstrip()}}"
doc_to_target: test
repeats: 20
generation_kwargs:
  until: ["\nclass", "\ndef", "\n#", "\nif", "\nprint"]
  do_sample: true
  temperature: 0.8
  top_p: 0.95
  top_k: 0
filter_list:
  - name: all-samples
    filter: [{function: take_first_k, k: 20}]
process_results: !function ccl_fairseq.llm.benchmarks.humaneval.score_samples
metric_list:
  - {metric: pass_at_10, aggregation: mean, higher_is_better: true}
metadata: {version: 1}
