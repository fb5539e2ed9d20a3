site_name: sparkprep
strict: true
hooks: [docs/site_files.py]
use_directory_urls: false # So that the pages also link to each other when opened from a disk.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins: [search]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }
nav:
  - Home: README.md
  - Guides:
      - docs/notebook.md
      - docs/fine-tuning.md
      - docs/pretraining.md
      - docs/scheduling.md
  - Prepare samples:
      - docs/classify.md
      - docs/lm.md
      - docs/mlm.md
      - docs/skipgram.md
      - docs/seq2seq.md
      - docs/tag.md
      - docs/chat.md
      - docs/preference.md
      - docs/retrieval.md
      - docs/report.md
  - Read your data:
      - docs/input.md
      - docs/tables.md
      - docs/vocabularies.md
  - Clean a corpus:
      - docs/curation.md
      - docs/cleaning.md
      - docs/quality.md
      - docs/scores.md
  - Tokenize for a transformer:
      - docs/subwords.md
      - docs/packing.md
      - docs/tokenizer.md
  - Write your own Spark code:
      - docs/own-steps.md
      - docs/pipelines.md
      - docs/features.md
  - Train and serve:
      - docs/loading.md
      - docs/trainers.md
      - docs/mixing.md
      - docs/export.md
      - docs/serving.md
      - examples/README.md
  - Run large jobs:
      - docs/clusters.md
      - docs/long-jobs.md
      - docs/scale.md
  - Choose a tool:
      - docs/comparison.md
      - docs/performance.md
      - docs/migration.md
  - Reference:
      - docs/reference.md
      - docs/api.md
      - docs/format.md
  - Change sparkprep:
      - docs/contributing.md
      - docs/architecture.md
      - docs/design.md
