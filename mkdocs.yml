site_name: logitkit
site_description: Logistic regression that is exact, fast, and says when a fit cannot be trusted.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - index.md
  - Learning:
      - Tutorial: tutorial.md
      - teaching-models.md
  - Fitting:
      - formulas.md
      - inference.md
      - study.md
      - ordinal.md
      - smooths.md
      - priors.md
      - grouped.md
      - repeated.md
      - diagnoses.md
      - estimators.md
      - updating.md
      - labels.md
      - scans.md
      - evaluation.md
      - plots.md
  - Working:
      - files.md
      - cells.md
      - command.md
      - scorecard.md
      - deployment.md
      - scale.md
      - moving.md
  - Reference:
      - api.md
      - model-file.md
      - methods.md
      - benchmarks.md
      - architecture.md

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      # Also at punctuation, so that "glmer" finds `lme4::glmer`.
      separator: '[\s\-,:=\[\]()"/]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_options:
              warnings: false

validation:
  anchors: warn
  omitted_files: warn
