site_name: ccl-fairseq
site_description: Curriculum Consistency Learning for fairseq and transformers
# Pages end in .html, so that the built site opens from a disk with no server.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

hooks:
  - scripts/manual/outside_files.py
  - scripts/manual/flag_tables.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            docstring_style: google
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Installing: install.md
  - Tutorial: tutorial.md
  - How-to:
      - From pairs to a translator: train.md
      - Cleaning a corpus: clean.md
      - Does it help on your data?: compare.md
      - Text: data.md
      - Training with fairseq: training.md
      - Clusters and containers: clusters.md
      - The staged curriculum: stages.md
      - Translating and exporting: translating.md
      - Documents, a glossary and a memory: documents.md
      - Serving a model: server.md
      - Images: images.md
      - Speech: speech.md
      - Scoring: scoring.md
      - Reports and difficulty: report.md
      - Tuning language models: llm.md
      - Pretrained translators: pretrained.md
      - CCLTrainer: trainer.md
      - Benchmarking language models: benchmarks.md
  - Extending:
      - Add a view or a schedule: extending.md
      - CCL in a plain PyTorch loop: pytorch.md
      - Your own fairseq task: own-task.md
      - Contributing: CONTRIBUTING.md
  - Recipes:
      - IWSLT14: examples/iwslt14/README.md
      - Upper Sorbian: examples/sorbian/README.md
      - WMT14: examples/wmt14/README.md
      - Multi30K: examples/multi30k/README.md
      - MuST-C: examples/mustc/README.md
      - Mboshi: examples/mboshi/README.md
      - Alpaca: examples/alpaca/README.md
      - ALMA: examples/alma/README.md
      - Small corpora: examples/suite/README.md
  - Explanation:
      - The method: method.md
      - Results: results.md
      - Performance: performance.md
      - Architecture: architecture.md
  - Reference:
      - Terms: terms.md
      - Your files: files.md
      - Training flags: flags.md
      - The ccl command: commands.md
      - Python API: api.md
      - Changelog: CHANGELOG.md
