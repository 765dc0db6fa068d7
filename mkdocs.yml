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
  - Start here: index.md
  - Planning views:
      - Mesh files and cameras: cameras.md
      - Reconstruction error and oracle RRI: geometry.md
      - Reconstruction as a reward: reward.md
      - Rollouts: rollouts.md
      - Choices, paths and curves: views.md
      - Gain predictors: gain-predictors.md
      - Published scores: protocols.md
  - Training agents:
      - RL libraries: libraries.md
      - Episodes and collectors: episodes.md
      - Agents: agents.md
      - Coming from AgileRL: agilerl.md
      - Dashboards: dashboards.md
      - Runs: runs.md
      - Run files: run-files.md
      - Logs: logs.md
  - To the paper:
      - Reading results: results.md
      - Comparing policies: compare.md
      - Learning curves: learning-curves.md
      - Intervals: intervals.md
      - The table and the report: report.md
      - Command line: command-line.md
  - Every metric:
      - Distributed runs and Lightning: distributed.md
      - By group, and best of k: groups.md
      - A metric of your own: own-metric.md
      - Performance: performance.md
      - Limits and stored formats: limits.md
  - Reference: reference.md
  - Contributing: adding-a-metric.md
