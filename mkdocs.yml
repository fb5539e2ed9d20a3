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
validation: { anchors: warn, unrecognized_links: warn }
nav:
  - README.md
