site_name: wcompress
site_description: Weight compression for OpenVINO, with a report of what it cost
use_directory_urls: false  # the pages then open from the disk too
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, wcompress, primitives]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # the default fonts come from another site
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Use dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Use light colours }

# With --strict, each warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false  # the source is read, and nothing is imported
            # One entry of a docstring may describe several arguments.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true  # such as the members of an enum
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: README.md
      - Tutorial: tutorial.md
      - Recipes: recipes.md
      - Platforms: platforms.md
      - Changelog: CHANGELOG.md
      - Moving from NNCF: from-nncf.md
  - Compressing weights:
      - Compressing a model: compressing.md
      - Sources: sources.md
      - From Hugging Face: hub.md
      - Quantized checkpoints and adapters: checkpoints.md
      - Tokenizers: tokenizers.md
      - Outputs: outputs.md
      - Formats: formats.md
      - Static int8: static.md
      - Effort and calibration: effort.md
      - Methods: methods.md
      - The backward pass: backward.md
      - Size and quality: allocation.md
      - Speed: speed.md
      - Plans and rules: plans.md
      - Large models: large-models.md
      - Devices and runtimes: devices.md
      - Run-time adapters: adapters.md
      - Torch modules: torch.md
  - Measuring:
      - What a run cost: verdict.md
      - Evaluating: evaluating.md
      - Scoring on your own task: scoring.md
      - Reports: report.md
      - Benchmarks: benchmarks.md
  - Other tools:
      - Archives: archives.md
      - Decomposing: decomposing.md
      - Training in less memory: activations.md
      - Primitives: primitives.md
  - Reference:
      - Python API: api.md
      - The archive format: archive-format.md
  - Developing:
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
