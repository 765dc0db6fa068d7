site_name: rri_metrics
site_description: Evaluation metrics for rollouts, on TorchMetrics.
use_directory_urls: false # so that site/ can be read without a server
theme:
  name: material
  font: false
  features: [content.code.copy]
hooks: [docs/hooks.py]
extra_css: [style.css]
exclude_docs: |
  hooks.py
  __pycache__
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_signature_annotations: false
            show_root_toc_entry: false
            show_source: false
            docstring_section_style: list
nav:
  - First evaluation: index.md
  - Rollouts: rollouts.md
  - Distributed runs and Lightning: distributed.md
  - Agents: agents.md
  - Coming from AgileRL: agilerl.md
  - Episodes and collectors: episodes.md
  - Dashboards: dashboards.md
  - Logs: logs.md
  - Geometry: geometry.md
  - View scorers and curves: views.md
  - Comparing policies: compare.md
  - Command line: command-line.md
  - Performance: performance.md
  - Limits and stored formats: limits.md
  - Adding a metric: adding-a-metric.md
  - Reference: reference.md
