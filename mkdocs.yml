site_name: endo4d
site_dir: build/site
use_directory_urls: false  # so that the site opens from disk
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
hooks:
  - docs/generate_reference.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            filters: ["!^_"]
            members_order: source
            show_labels: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Fit:
      - your-video.md
      - monocular.md
      - long-recordings.md
      - live.md
      - gpu.md
      - calibration.md
      - video.md
      - formats.md
  - Measure and show:
      - measuring.md
      - tools.md
      - solid.md
      - viewing.md
      - web.md
      - report.md
  - Research:
      - commands.md
      - extending.md
      - bench.md
      - results.md
      - method.md
      - architecture.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/examples.md
      - reference/formats.md
      - reference/scores.md
      - reference/algorithms.md
