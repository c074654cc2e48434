site_name: bayescv
site_description: Compare Bayesian models by cross-validation
use_directory_urls: false
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
    - toc.integrate
extra_css: [site/style.css]
hooks: [docs/site/hooks.py]
exclude_docs: |
  site/hooks.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Choosing a design: designs.md
      - Reading the result: results.md
      - Functions and formulas: functions.md
      - Coming from ArviZ or R: coming-from.md
  - How to:
      - Compare multilevel models: how-to/groups.md
      - Find what a model misses: diagnose.md
      - Report a classifier: how-to/classifiers.md
      - Compare survival models: how-to/survival.md
      - Compare forecasts: how-to/forecasts.md
      - Compare spatial models: how-to/spatial.md
      - Get Bayes factors and model probabilities: how-to/evidence.md
      - Tune and search: how-to/tuning.md
      - Add a baseline or BART: how-to/external.md
      - Predict new rows: how-to/predict.md
      - Run on a cluster: how-to/cluster.md
  - Reference:
      - Supported models: models.md
      - Leaks: leaks.md
      - Columns, rules and warnings: rules.md
      - Losses: losses.md
      - Plots and the report: plots.md
      - Command line and files: batch.md
      - How the scores are computed: method.md
      - Performance: performance.md
      - Glossary: glossary.md
      - API: api.md
      - Architecture: architecture.md
  - Course: # site/hooks.py adds the notebooks
      - About the course: teaching.md
markdown_extensions:
  - md_in_html
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            annotations_path: source
            docstring_section_style: list
            docstring_style: numpy
            filters:
              - "!^_"
              # Public within the package, but of no use to its users.
              - "!^(plan|held_out|timeline|full_fit|refit|title|check|scorer|outcomes|reads_codes|is_estimator)$"
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_root_full_path: false
            line_length: 90
